"""Choosing and weighting a dataset's examples: cuts, splits and look-ups by id.

May import: errors, jit, fields, kind, order, columns.
"""
