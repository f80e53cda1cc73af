"""Flat rows, dense or sparse.

May import: errors, recipe, jit, fields, kind, runtime, files, columns, dataset, kinds.dataset.
"""
