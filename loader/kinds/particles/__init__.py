"""Jets as clouds of particles, unclustered.

May import: errors, jit, fields, kind, files, columns, kinds.constituents.
"""
