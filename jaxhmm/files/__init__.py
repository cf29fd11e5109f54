"""Saving and loading: one self-describing `.npz` file, with no pickle in it."""

from .archive import load, save
from .registry import register

__all__ = ["load", "register", "save"]
