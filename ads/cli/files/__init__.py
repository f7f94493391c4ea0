"""This package reads and writes the files of `ads import` and `ads export`.

An import passes through four steps. A format's module turns the file into headers and rows. `import_check` turns
those into records. `import_preview` compares them with what is stored, and `import_load` writes them.
"""
