"""The level-loader command.

May import: everything.
"""

from loader.cli.arguments import main

__all__ = ["main"]
