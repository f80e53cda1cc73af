"""Jets as clouds of particles, unclustered.

May import: errors, recipe, jit, fields, kind, runtime, files, columns, dataset, kinds.constituents.
"""
