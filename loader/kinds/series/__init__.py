"""Time series on graphs: their files, windows, split in time and batches.

May import: errors, jit, fields, kind, order, files, columns, views, scaling, dataset.
"""
