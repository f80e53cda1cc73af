"""Plan, threads, queue, device copy and cache, for any kind of data.

May import: errors.
"""
