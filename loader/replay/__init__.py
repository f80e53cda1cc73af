"""Replaying a whole training or evaluation step as a CUDA graph.

May import: engine.
"""

from loader.replay.dispatch import graphed

__all__ = ["graphed"]
