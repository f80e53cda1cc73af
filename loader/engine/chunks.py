from loader.engine.block import is_header
from loader.engine.passes import sample, scan

__all__ = ["is_header", "sample", "scan"]
