"""Finding files, and reading the general formats as Arrow tables.

May import: errors, jit, fields.
"""
