"""A trained classifier: naming, verifying, and changing who is known."""

import math
from typing import Any, Self, Unpack

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool, Float

from ...core.model import Model
from ...core.stacks import member
from ...data.checks import read_for
from ...data.dataset import Annotations, Dataset
from ...data.reading import read_dataset
from ...kernels.trees import replace
from ...run.inference import score, score_all
from .adaptation import Adaptation
from .calibration import Calibration, Margins, fit_calibration
from .front_end import FrontEnd, list_pictures
from .labels import Label, group, read_labels, select
from .shortlist import score_shortlist


class Options(Annotations, total=False):
    """What may accompany examples to be scored, besides the annotations of sequences.

    Attributes:
        shortlist: Score only this many classes for a picture: those the separable model prefers.
        mesh: Devices to share the examples between.
    """

    shortlist: int | None
    mesh: Mesh | None


class Classifier(eqx.Module):
    """One model for each class, as made by `fit_classifier`. Changes return a new classifier.

    Methods take a list or a stacked array of `examples`: pictures of any size (arrays, paths or
    Pillow images), or sequences. Their `options` are `shortlist` (score only the n classes that
    the separable model prefers for each picture), `mesh`, and for sequences `fit`'s annotations.

    Attributes:
        labels: The classes, sorted; `classes` is the same as an array.
        models: The stack of their models.
        background: One model of all the training examples.
        front_end: What turns pictures into the models' input; None for sequences.
        learning: How a class is trained.
        calibration: None if there were too few examples to hold some out.
    """

    labels: tuple[Label, ...] = eqx.field(static=True)
    models: Model
    background: Model
    front_end: FrontEnd | None
    learning: Adaptation
    calibration: Calibration | None = None

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels, which the columns of every result follow."""
        return np.array(self.labels)

    def model_of(self, label: Label) -> Model:
        """One class's model. For pictures, its input is what `front_end(pictures)` gives."""
        return member(self.models, self._columns([label])[0])

    def scores(
        self, examples: Any, **options: Unpack[Options]
    ) -> Float[np.ndarray, "examples classes"]:
        """Each class's log-likelihood, or its bound; `-inf` outside a shortlist."""
        return self._score(examples, **options)[1]

    def predict(self, examples: Any, **options: Unpack[Options]) -> np.ndarray:
        """The label of the best class for each example."""
        return self.classes[self._margins(examples, **options).argmax(1)]

    def predict_proba(
        self, examples: Any, **options: Unpack[Options]
    ) -> Float[np.ndarray, "examples classes"]:
        """Calibrated probabilities, if each example is of a known class and all are as likely."""
        return self._calibration().probabilities(self._margins(examples, **options))

    def log_ratios(
        self, examples: Any, **options: Unpack[Options]
    ) -> Float[np.ndarray, "examples classes"]:
        """Calibrated log-likelihood ratios of "this class" against "some other", known or not."""
        return self._calibration().log_ratios(self._margins(examples, **options))

    def verify(
        self, examples: Any, labels: Any, *, threshold: float = 0.0, **options: Unpack[Options]
    ) -> Bool[np.ndarray, " examples"]:
        """Whether each example is of the class claimed for it: its log-ratio beats `threshold`."""
        labels = read_labels(labels)
        claimed, columns = np.unique(np.array(self._columns(labels), int), return_inverse=True)
        ratios = self._keeping(claimed).log_ratios(examples, **options)
        read_labels(labels, len(ratios))
        return ratios[np.arange(len(ratios)), columns] > threshold

    def identify(
        self, examples: Any, *, threshold: float = 0.0, **options: Unpack[Options]
    ) -> list[Label | None]:
        """As `predict`, but None unless the log-ratio of known to stranger beats `threshold`."""
        calibration = self._calibration()
        margins = self._margins(examples, **options)
        pairs = zip(margins.argmax(1), calibration.familiarity(margins) > threshold, strict=True)
        return [self.labels[best] if known else None for best, known in pairs]

    def enrol(self, examples: Any, labels: Any, **annotations: Unpack[Annotations]) -> Self:
        """Add new classes. The others keep their models, and so their scores."""
        mirror = self.learning.mirror
        examples = list_pictures(examples) if mirror else examples
        dataset = self._read(examples, annotations)
        groups = group(read_labels(labels, len(dataset)))
        if known := [label for label in groups if label in self.labels]:
            raise ValueError(
                f"{known} are already enrolled. To replace a class, `remove` it first."
            )
        everyone = read_labels([*self.labels, *groups])
        mirrored = self._read(examples, {}, mirrored=True) if mirror else None
        datasets = [select(dataset, positions, mirrored) for positions in groups.values()]
        added = self.learning([self.background] * len(groups), datasets)
        both = jax.tree.map(lambda *parts: np.concatenate(parts), self.models, added)
        order = sorted(range(len(everyone)), key=everyone.__getitem__)
        return replace(self, labels=tuple(everyone), models=both)._keeping(order)

    def remove(self, labels: Any) -> Self:
        """Drop one class or several. The background model still reflects their examples."""
        dropped = self._columns(read_labels([labels] if np.ndim(labels) == 0 else labels))
        kept = np.setdiff1d(np.arange(len(self.labels)), dropped)
        if len(kept) == 0:
            raise ValueError("That would remove every class; a classifier needs at least one.")
        return self._keeping(kept)

    def calibrate(self, examples: Any, labels: Any, **options: Unpack[Options]) -> Self:
        """Refit the calibration to examples not trained on. Unknown labels count as strangers."""
        margins = self._margins(examples, **options)
        labels = read_labels(labels, len(margins))
        genuine = np.array([[label == known for known in self.labels] for label in labels])
        if genuine.all() or not genuine.any():
            raise ValueError(
                "Calibration needs examples of a known class, and a second class or a stranger, "
                f"but got the labels {sorted(set(labels))} for the classes {list(self.labels)}."
            )
        return replace(self, calibration=fit_calibration(margins, genuine))

    def _read(self, examples: Any, annotations: Any, mirrored: bool = False) -> Dataset:
        if self.front_end is None or isinstance(examples, Dataset):
            return read_for(self.background, examples, **annotations)
        if annotations:
            raise TypeError(f"Unexpected argument {', '.join(map(repr, annotations))}.")
        return read_dataset(self.front_end(examples, mirrored), self.background.ndim)

    def _score(
        self,
        examples: Any,
        shortlist: int | None = None,
        mesh: Mesh | None = None,
        **annotations: Any,
    ) -> tuple[Dataset, np.ndarray, np.ndarray]:
        """The examples as read, the classes' scores, and the background's."""
        dataset = self._read(examples, annotations)
        if shortlist is not None:
            scores = score_shortlist(self.models, dataset, shortlist, mesh)
            return dataset, scores, score(self.background, dataset, mesh=mesh)
        # The background rides along with the classes, to spare a compile.
        both = jax.tree.map(
            lambda classes, one: np.concatenate([classes, np.asarray(one)[None]]),
            self.models,
            self.background,
        )
        scores = score_all(jax.device_put(both), dataset, mesh=mesh)
        return dataset, scores[:, :-1], scores[:, -1]

    def _margins(self, examples: Any, **options: Any) -> Margins:
        dataset, scores, background = self._score(examples, **options)
        for index in np.flatnonzero((scores == -np.inf).all(1)).tolist():
            raise ValueError(f"{dataset.name(index)} is impossible in every class.")
        sites = np.array([math.prod(example.x.shape[:-1]) for example in dataset.examples])
        return (scores.astype(np.float64) - background[:, None]) / sites[:, None]

    def _calibration(self) -> Calibration:
        if self.calibration is None:
            raise ValueError(
                "This classifier is not calibrated: that takes two classes with two examples "
                "each. Call `calibrate` with further examples, or use `predict` and `scores`."
            )
        return self.calibration

    def _columns(self, labels: list[Label]) -> list[int]:
        columns = {label: column for column, label in enumerate(self.labels)}
        for label in labels:
            if label not in columns:
                raise ValueError(f"{label!r} is not among the classes {list(self.labels)}.")
        return [columns[label] for label in labels]

    def _keeping(self, columns: Any) -> Self:
        labels = tuple(self.labels[column] for column in columns)
        return replace(self, labels=labels, models=member(self.models, np.asarray(columns)))
