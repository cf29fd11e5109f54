"""The `jaxhmm` command. Nothing here imports JAX until a command runs."""

from .app import main

__all__ = ["main"]
