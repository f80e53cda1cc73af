"""Jets as clouds of particles, unclustered.

May import: errors, engine, files, columns, dataset, constituents.
"""
