"""Time series on graphs: their files, windows, split in time and batches.

May import: errors, engine, files, columns, dataset, views, scaling.
"""
