"""Pictures: reading, resizing and features."""
