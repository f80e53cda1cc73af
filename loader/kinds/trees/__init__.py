"""Trees, ready-made or clustered from particles, their level batches, and folding those.

May import: errors, recipe, jit, fields, kind, files, columns, dataset, kinds.dataset, kinds.constituents.
"""
