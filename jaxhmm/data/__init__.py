"""Data sets: reading examples as they come, checking them, and padding them into batches."""
