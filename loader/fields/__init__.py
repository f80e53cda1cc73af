"""Blocks of examples, their schema, and the collator that makes batches of them.

May import: errors, jit.
"""
