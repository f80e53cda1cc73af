"""The level-loader command.

May import: everything.
"""

from loader.cli.commands import main

__all__ = ["main"]
