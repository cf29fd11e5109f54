"""Data sets: reading examples as they come, and checking them."""
