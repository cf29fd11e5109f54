"""Finding an example picture inside a larger one."""

from .boxes import Detection
from .detector import Detector
from .evaluation import hit_rank, roc_curve, window_trials
from .fitting import fit_detector

__all__ = ["Detection", "Detector", "fit_detector", "hit_rank", "roc_curve", "window_trials"]
