"""The classes that a file may hold, under names that never change."""

import equinox as eqx

from ..chain.duration import DurationChain
from ..chain.inputs import InputChain
from ..chain.markov import MarkovChain
from ..chain.varying import VaryingChain
from ..core.priors import Prior
from ..emissions.bernoulli import Bernoulli
from ..emissions.categorical import Categorical
from ..emissions.gamma import Gamma
from ..emissions.gaussian import Gaussian
from ..emissions.mixture import GaussianMixture, Mixture
from ..emissions.multinomial import Multinomial
from ..emissions.poisson import Poisson
from ..emissions.product import Product
from ..emissions.regression import Regression
from ..emissions.student import StudentT
from ..emissions.von_mises import VonMises
from ..images.features import DCT, Pixels
from ..images.gradients import Gradients
from ..models.embedded import EmbeddedHMM
from ..models.extended import ExtendedLatticeHMM
from ..models.hmm import HMM
from ..models.separable import SeparableLatticeHMM
from ..tasks.recognition.adaptation import Adaptation
from ..tasks.recognition.calibration import Calibration
from ..tasks.recognition.classifier import Classifier
from ..tasks.recognition.front_end import FrontEnd
from ..tasks.recognition.templates import Template
from ..tasks.search.elastic import ElasticDetector
from ..tasks.search.strips import StripDetector

# The names are spelt out because they are in users' files: renaming a class must not touch them.
# New ones start with "jaxhmm.", as a user's class may already have the bare name.
KINDS: dict[str, type[eqx.Module]] = {
    "Bernoulli": Bernoulli,
    "Calibration": Calibration,
    "Categorical": Categorical,
    "Classifier": Classifier,
    "DCT": DCT,
    "DurationChain": DurationChain,
    "ElasticDetector": ElasticDetector,
    "EmbeddedHMM": EmbeddedHMM,
    "ExtendedLatticeHMM": ExtendedLatticeHMM,
    "FrontEnd": FrontEnd,
    "Gamma": Gamma,
    "Gaussian": Gaussian,
    "GaussianMixture": GaussianMixture,
    "Gradients": Gradients,
    "HMM": HMM,
    "InputChain": InputChain,
    "MarkovChain": MarkovChain,
    "Mixture": Mixture,
    "Multinomial": Multinomial,
    "Pixels": Pixels,
    "Poisson": Poisson,
    "Prior": Prior,
    "Product": Product,
    "Regression": Regression,
    "SeparableLatticeHMM": SeparableLatticeHMM,
    "StripDetector": StripDetector,
    "StudentT": StudentT,
    "Template": Template,
    "VaryingChain": VaryingChain,
    "VonMises": VonMises,
    "jaxhmm.Adaptation": Adaptation,
}


def register[C: type[eqx.Module]](kind: C, name: str | None = None) -> C:
    """Let `save` and `load` handle your own emission, chain, model or features; also a decorator.

    Its fields must be arrays, registered modules, tuples, strings, numbers or None. Register it
    in the program that loads it too: nothing is ever imported on a file's word.

    Args:
        kind: The class.
        name: What files call it; by default the class's name.
    """
    if not (isinstance(kind, type) and issubclass(kind, eqx.Module)):
        raise TypeError(f"Expected a class such as a subclass of jaxhmm.Emission, not {kind!r}.")
    name = name or kind.__name__
    # Running a notebook's cell again makes a new class with the same origin.
    if _origin(KINDS.get(name, kind)) != _origin(kind):
        raise ValueError(
            f"The name {name!r} is taken by {_origin(KINDS[name])}. Choose another: "
            f'jaxhmm.register({kind.__name__}, "myproject.{name}").'
        )
    KINDS[name] = kind
    return kind


def name_of(kind: type) -> str | None:
    """What files call exactly this class; None if it is not registered."""
    return next((name for name, known in KINDS.items() if known is kind), None)


def _origin(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
