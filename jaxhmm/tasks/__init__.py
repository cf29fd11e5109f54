"""Whole jobs built on the models: recognition and search."""
