"""The threads that read chunks, build batches, move them to the device and queue them.

May import: errors, jit, fields, kind, order.
"""
