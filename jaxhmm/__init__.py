"""Hidden Markov models for sequences and images, on JAX.

The public names are imported on first use, so that the command line can answer without loading JAX.
"""

lazy from . import plot
lazy from .adapters.hmmlearn import from_hmmlearn, to_hmmlearn
lazy from .chain.base import Chain
lazy from .chain.driven import InputChain
lazy from .chain.duration import DurationChain
lazy from .chain.markov import MarkovChain
lazy from .chain.varying import VaryingChain
lazy from .data.lags import lagged
lazy from .emissions.base import Emission
lazy from .emissions.bernoulli import Bernoulli
lazy from .emissions.categorical import Categorical
lazy from .emissions.gamma import Gamma
lazy from .emissions.gaussian import Gaussian
lazy from .emissions.mixture import GaussianMixture, Mixture
lazy from .emissions.multinomial import Multinomial
lazy from .emissions.poisson import Poisson
lazy from .emissions.product import Product
lazy from .emissions.regression import Regression
lazy from .emissions.student import StudentT
lazy from .emissions.von_mises import VonMises
lazy from .files import load, register, save
lazy from .images.features import DCT, Features, Pixels
lazy from .images.gradients import Gradients
lazy from .images.reading import read_folder, read_image
lazy from .inference import decode, posterior, score, score_all
lazy from .models.embedded import EmbeddedHMM
lazy from .models.extended import ExtendedLatticeHMM
lazy from .models.hmm import HMM
lazy from .models.online import OnlineFilter
lazy from .models.separable import SeparableLatticeHMM
lazy from .protocol import Model
lazy from .rules import Prior
lazy from .selection import aic, bic, count_parameters, match_states
lazy from .stacking import stack, unstack
lazy from .tasks.recognition import Classifier, fit_classifier
lazy from .tasks.search import Detection, Detector, fit_detector
lazy from .training.em import FitResult, em_step, fit, fit_each
lazy from .training.gradient import fit_gradient, unconstrain
lazy from .training.stream import fit_stream

__all__ = [
    "DCT",
    "HMM",
    "Bernoulli",
    "Categorical",
    "Chain",
    "Classifier",
    "Detection",
    "Detector",
    "DurationChain",
    "EmbeddedHMM",
    "Emission",
    "ExtendedLatticeHMM",
    "Features",
    "FitResult",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Gradients",
    "InputChain",
    "MarkovChain",
    "Mixture",
    "Model",
    "Multinomial",
    "OnlineFilter",
    "Pixels",
    "Poisson",
    "Prior",
    "Product",
    "Regression",
    "SeparableLatticeHMM",
    "StudentT",
    "VaryingChain",
    "VonMises",
    "aic",
    "bic",
    "count_parameters",
    "decode",
    "em_step",
    "fit",
    "fit_classifier",
    "fit_detector",
    "fit_each",
    "fit_gradient",
    "fit_stream",
    "from_hmmlearn",
    "lagged",
    "load",
    "match_states",
    "plot",
    "posterior",
    "read_folder",
    "read_image",
    "register",
    "save",
    "score",
    "score_all",
    "stack",
    "to_hmmlearn",
    "unconstrain",
    "unstack",
]
