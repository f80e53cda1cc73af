"""Flat rows, dense or sparse.

May import: errors, jit, fields, kind, runtime, files, columns, dataset, kinds.dataset.
"""
