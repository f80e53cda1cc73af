"""Replaying a whole training or evaluation step as a CUDA graph.

May import: errors, fields, runtime, ranks.
"""

from loader.replay.dispatch import graphed

__all__ = ["graphed"]
