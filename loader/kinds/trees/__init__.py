"""Trees, ready-made or clustered from particles, their level batches, and folding those.

May import: errors, engine, files, columns, dataset, constituents.
"""
