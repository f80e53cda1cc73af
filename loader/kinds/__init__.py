"""The built-in kinds of data, a folder each. None imports another."""
