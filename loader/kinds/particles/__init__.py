"""Jets as clouds of particles, unclustered.

May import: errors, jit, fields, kind, runtime, files, columns, dataset, kinds.constituents.
"""
