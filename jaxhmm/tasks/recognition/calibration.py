"""Turning scores, which differ by thousands of nats, into probabilities that hold."""

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Real

from ...kernels.special import bisect

type Margins = Float[np.ndarray, "examples classes"]


class Calibration(eqx.Module):
    """Maps from a margin: a class's score less the background's, for each observation.

    Attributes:
        sharpness: What margins are multiplied by in the softmax over classes.
        claim: The slope and intercept that turn a margin into the log-likelihood ratio of "this
            class" against "some other".
        known: The same for the best margin, and "a known class" against "a stranger".
    """

    sharpness: float
    claim: tuple[float, float]
    known: tuple[float, float]

    def probabilities(self, margins: Margins) -> Margins:
        """Each class's probability, if the example is of one of them."""
        return _softmax(self.sharpness * margins)

    def log_ratios(self, margins: Real[np.ndarray, "*pairs"]) -> Float[np.ndarray, "*pairs"]:
        """The evidence for each class against any other."""
        return self.claim[0] * margins + self.claim[1]

    def familiarity(self, margins: Margins) -> Float[np.ndarray, " examples"]:
        """The evidence that each example is of some known class."""
        return self.known[0] * margins.max(1) + self.known[1]


def fit_calibration(margins: Margins, genuine: Bool[np.ndarray, "examples classes"]) -> Calibration:
    """Fit the maps to examples that the models were not trained on.

    Such examples often hold no error at all. Targets follow Laplace's rule of succession (as in
    Platt scaling), so that n successes are worth a probability of (n + 1) / (n + 2), not of 1.
    """
    finite = margins[np.isfinite(margins)]
    unit = float(np.median(np.abs(finite - np.median(finite)))) or 1.0
    scaled = np.clip(np.nan_to_num(margins / unit, nan=0), -1e4, 1e4)
    # Without its own class, any example is a stranger, who gets the margin of its closest rival.
    rivals = np.where(genuine, -1e4, scaled).max(1)[~genuine.all(1)]
    lines = _logistic(scaled[genuine], scaled[~genuine]), _logistic(scaled[genuine], rivals)
    claim, known = ((slope / unit, intercept) for slope, intercept in lines)
    named = genuine.any(1)
    return Calibration(_sharpness(scaled[named], genuine[named]) / unit, claim, known)


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def _sharpness(margins: Margins, genuine: np.ndarray) -> float:
    """The likeliest factor, with the doubt that is left going to each example's closest rival."""
    doubt = 1 / (len(margins) + 2)
    rivals = np.where(genuine, -1e4, margins).max(1)
    target = (1 - doubt) * margins[genuine] + doubt * rivals

    def excess(log_factor: float) -> float:
        return float(((_softmax(np.exp(log_factor) * margins) * margins).sum(1) - target).sum())

    return float(np.exp(bisect(lambda point: excess(point) < 0, -12, 12, 32)))


def _logistic(genuine: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """Logistic regression with equal weight on both kinds, so that its logit is a log-ratio."""
    margins, counts = np.concatenate([genuine, others]), np.array([len(genuine), len(others)])
    weights = np.repeat(1 / counts, counts)
    targets = np.repeat([1 - 1 / (counts[0] + 2), 1 / (counts[1] + 2)], counts)

    def residuals(slope: float, middle: float) -> np.ndarray:
        return weights * (0.5 + 0.5 * np.tanh(slope * (margins - middle) / 2) - targets)

    def best_middle(slope: float) -> float:
        return bisect(
            lambda middle: residuals(slope, middle).sum() > 0, margins.min(), margins.max(), 32
        )

    def excess(log_slope: float) -> float:
        middle = best_middle(np.exp(log_slope))
        return float(residuals(np.exp(log_slope), middle) @ (margins - middle))

    slope = float(np.exp(bisect(lambda point: excess(point) < 0, -12, 8, 32)))
    return slope, float(-slope * best_middle(slope))
