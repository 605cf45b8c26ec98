"""How promptly Fleet keeps its promises. Each measure yields rows of a table."""
