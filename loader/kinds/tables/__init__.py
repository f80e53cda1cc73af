"""Flat rows, dense or sparse.

May import: errors, engine, files, columns, dataset.
"""
