"""Recognition: one model for each class of pictures or sequences."""

from .classifier import Classifier
from .fitting import fit_classifier

__all__ = ["Classifier", "fit_classifier"]
