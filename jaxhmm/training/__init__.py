"""Trainers. They know the model protocol, and no particular model."""
