"""Time series on graphs: their files, windows, split in time and batches.

May import: errors, recipe, jit, fields, kind, order, files, columns, views, scaling, dataset.
"""
