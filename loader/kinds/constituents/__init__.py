"""A jet's particles: how files lay them out, and augmenting them. `Jets` and `Particles` start from here.

May import: errors, recipe, jit, fields, kind, order, runtime, files, columns, kinds.dataset.
"""
