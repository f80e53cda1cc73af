"""DeepDive factor graphs: their files, the index from variables to factors, and batches of variables.

May import: errors, recipe, jit, fields, kind, files, dataset.
"""
