"""Training a classifier."""

from typing import Any, Literal

from jax.sharding import Mesh

from ...core.model import Model
from ...data.dataset import Annotations
from ...data.reading import read_dataset
from ...images.features import Features
from ...kernels.trees import replace
from ...models.extended import ExtendedLatticeHMM
from .adaptation import Preparation
from .calibration import Calibration
from .classifier import Classifier
from .front_end import list_pictures, spread
from .labels import Label, group, read_labels, select
from .pictures import prepare_pictures
from .sequences import prepare_sequences

_CALIBRATED_CLASSES, _HELD_OUT = 64, 128


def fit_classifier(
    examples: Any,
    labels: Any,
    *,
    model: type[Model] | Literal["strips"] = ExtendedLatticeHMM,
    num_states: Any = None,
    features: Features | None = None,
    size: int | tuple[int, int] | None = None,
    mirror: bool | None = None,
    calibrate: bool = True,
    mesh: Mesh | None = None,
    **options: Any,
) -> Classifier:
    """Train one model for each class of pictures or sequences.

    Args:
        examples: Pictures of any sizes (arrays, paths or Pillow images), or for `HMM` sequences.
        labels: A string or a number for each.
        model: An image model's class; `"strips"` for a top-to-bottom HMM over a picture's rows;
            or `HMM` for sequences, as given.
        num_states: As in the model's `from_data`. By default 3 for sequences, and for pictures
            0.75 for each site on an axis, up to 22, with chains that may skip one.
        features: What describes a picture; by default `Gradients`, whitened.
        size: The `(height, width)` to which pictures are resized. By default they keep their
            typical shape, and become 72 high, or with given `features` at most 64 x 64 in area.
        mirror: Whether each picture also counts mirrored. By default it does if the mirrored
            pictures look like their own classes.
        calibrate: Whether to train a second time with some examples held out, as
            `predict_proba`, `verify` and `identify` need.
        mesh: Devices of this host to share the classes' training between.
        **options: For `from_data`, such as `emission`, `covariance_type`, `super_axis` or `key`;
            for sequences also the annotations of `fit`, such as `lengths`.
    """
    if model != "strips" and not (isinstance(model, type) and issubclass(model, Model)):
        raise TypeError(
            f"`model` is {model!r}; expected a class such as jaxhmm.EmbeddedHMM, or 'strips'."
        )
    if mesh is not None and mesh.is_multi_process:
        raise ValueError("A classifier is trained on one host: give a `mesh` of its own devices.")
    annotations = {name: options.pop(name) for name in Annotations.__annotations__ & options.keys()}
    if model != "strips" and model.ndim == 1:
        if any(option is not None for option in (features, size, mirror)):
            raise ValueError(
                f"{model.__name__} takes sequences as given, without `features`, `size` or "
                "`mirror`. For an HMM over the rows of pictures, use model='strips'."
            )
        dataset = read_dataset(examples, 1, **annotations)
        groups = group(read_labels(labels, len(dataset)))
        prepared = prepare_sequences(dataset, [*groups.values()], model, num_states, options)
    else:
        if annotations:
            raise ValueError(f"{sorted(annotations)} are for sequences, with model=jaxhmm.HMM.")
        pictures = list_pictures(examples)
        groups = group(read_labels(labels, len(pictures)))
        prepared = prepare_pictures(
            pictures, [*groups.values()], model, num_states, features, size, mirror, options
        )
    classifier = _train(prepared, groups, mesh)
    return replace(classifier, calibration=_hold_out(prepared, groups, mesh) if calibrate else None)


def _train(prepared: Preparation, groups: dict[Label, list[int]], mesh: Mesh | None) -> Classifier:
    datasets = [select(prepared.dataset, own, prepared.mirrored) for own in groups.values()]
    models = prepared.adaptation([prepared.start(dataset) for dataset in datasets], datasets, mesh)
    return Classifier(
        tuple(groups), models, prepared.background, prepared.front_end, prepared.adaptation
    )


def _hold_out(
    prepared: Preparation, groups: dict[Label, list[int]], mesh: Mesh | None
) -> Calibration | None:
    """Train again without each class's last few examples, and calibrate on those."""
    labels = [label for label, own in groups.items() if len(own) > 1]
    labels = [labels[n] for n in spread(len(labels), _CALIBRATED_CLASSES)]
    if len(labels) < 2:
        return None
    counts = {
        label: max(min(len(groups[label]) // 4, _HELD_OUT // len(labels)), 1) for label in labels
    }
    rest = _train(
        prepared, {label: groups[label][:-count] for label, count in counts.items()}, mesh
    )
    held = {n: label for label, count in counts.items() for n in groups[label][-count:]}
    return rest.calibrate(select(prepared.dataset, held), held.values(), mesh=mesh).calibration
