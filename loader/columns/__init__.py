"""What the kinds that read named columns share: their files, labels, weights and kept columns.

May import: errors, recipe, jit, fields, kind, order, runtime, files.
"""
