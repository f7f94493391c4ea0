"""The files that import and export read and write.

An import passes through four steps. A format's module turns the file into headers and rows. `import_check` turns
those into records. `import_preview` compares them with what is stored, and `import_load` writes them.
"""
