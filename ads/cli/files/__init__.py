"""The files that import and export read and write. Nothing here calls the service, but for `import_load`."""
