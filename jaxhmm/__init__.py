"""Hidden Markov models for sequences and images, on JAX.

The public names are imported on first use, so that the command line can answer without loading JAX.
"""

lazy from . import plot
lazy from .adapters.hmmlearn import from_hmmlearn, to_hmmlearn
lazy from .chain.base import Chain, Dynamics
lazy from .chain.duration import DurationChain
lazy from .chain.inputs import InputChain
lazy from .chain.markov import MarkovChain
lazy from .chain.varying import VaryingChain
lazy from .core.model import Model
lazy from .core.priors import Prior
lazy from .core.stacks import stack, unstack
lazy from .data.lags import lagged
lazy from .emissions.base import Emission
lazy from .emissions.bernoulli import Bernoulli
lazy from .emissions.categorical import Categorical
lazy from .emissions.gamma import Gamma
lazy from .emissions.gaussian import Gaussian
lazy from .emissions.independent import Independent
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
lazy from .kernels.transitions import Band, Dense, Transitions
lazy from .models.embedded import EmbeddedHMM
lazy from .models.extended import ExtendedLatticeHMM
lazy from .models.hmm import HMM
lazy from .models.online import OnlineFilter
lazy from .models.separable import SeparableLatticeHMM
lazy from .run.descent import fit_gradient
lazy from .run.fitting import em_step, fit, fit_each
lazy from .run.inference import decode, posterior, score, score_all
lazy from .run.selection import aic, bic, count_parameters, match_states
lazy from .run.stepwise import em_init, em_update
lazy from .run.stream import fit_stream
lazy from .tasks.recognition import Classifier, fit_classifier
lazy from .tasks.search import Detection, Detector, fit_detector
lazy from .training.em import EMState
lazy from .training.gradient import unconstrain
lazy from .training.loop import FitResult

__all__ = [
    "DCT",
    "HMM",
    "Band",
    "Bernoulli",
    "Categorical",
    "Chain",
    "Classifier",
    "Dense",
    "Detection",
    "Detector",
    "DurationChain",
    "Dynamics",
    "EMState",
    "EmbeddedHMM",
    "Emission",
    "ExtendedLatticeHMM",
    "Features",
    "FitResult",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Gradients",
    "Independent",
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
    "Transitions",
    "VaryingChain",
    "VonMises",
    "aic",
    "bic",
    "count_parameters",
    "decode",
    "em_init",
    "em_step",
    "em_update",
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
