"""The order of examples. Pure functions go from a position to the rows of each batch.

May import: errors, jit, fields, kind.
"""
