"""Collections: tables inside each example, from the user's description to their fields in a block."""
