"""Numbers that need only a chain."""
