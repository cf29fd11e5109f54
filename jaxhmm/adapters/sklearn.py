"""scikit-learn estimators, for `Pipeline`, `cross_val_score` and `GridSearchCV`."""

import numbers
from typing import Any, Self

import numpy as np

from ..data.layouts import holds_examples, is_table
from ..data.reading import read_dataset
from ..emissions.gaussian import Gaussian
from ..models.extended import ExtendedLatticeHMM
from ..models.hmm import HMM
from ..run import inference
from ..run.fitting import fit
from ..tasks.recognition import fit_classifier

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin, TransformerMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, check_random_state, column_or_1d
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("This needs scikit-learn: pip install 'jaxhmm[sklearn]'.") from error

__all__ = ["HMMClassifier", "HMMEstimator"]


class HMMClassifier(ClassifierMixin, BaseEstimator):
    """`fit_classifier` as an estimator. Each item of `X` is one picture or one sequence.

    Args:
        model: With `num_states`, `features`, `size`, `mirror` and `calibrate`, as in
            `fit_classifier`. Without `calibrate`, training is quicker and has no `predict_proba`.
        example_shape: What each row of a flat `X` is reshaped to, such as `(8, 8)` for pictures.
            For sequences it is `(-1, 1)` by default: one feature at each step.
        emission: With `covariance_type` and `num_components`, as in `from_data` unless None.
        random_state: For the starting point; None gives the same one every time.
        options: Any further arguments for `fit_classifier`.

    Attributes:
        classifier_: The fitted `Classifier`, which `jaxhmm.save` can write.
        classes_: The sorted labels.
    """

    def __init__(
        self,
        model: Any = ExtendedLatticeHMM,
        *,
        num_states: Any = None,
        features: Any = None,
        size: Any = None,
        mirror: bool | None = None,
        calibrate: bool = True,
        example_shape: tuple[int, ...] | None = None,
        emission: Any = None,
        covariance_type: str | None = None,
        num_components: int | None = None,
        random_state: Any = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.model, self.num_states, self.features, self.size = model, num_states, features, size
        self.mirror, self.calibrate, self.example_shape = mirror, calibrate, example_shape
        self.emission, self.covariance_type = emission, covariance_type
        self.num_components, self.random_state, self.options = num_components, random_state, options

    def fit(self, X: Any, y: Any) -> Self:
        """Train one model for each class."""
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        options = _options(self, "model", "num_states", "features", "size", "mirror", "calibrate")
        self.classifier_ = fit_classifier(self._examples(X), labels, **options)
        self.classes_ = np.unique(labels)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The best class for each example."""
        check_is_fitted(self)
        return self.classifier_.predict(self._examples(X)).astype(self.classes_.dtype)

    @available_if(lambda self: self.calibrate)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, `(N, classes)`."""
        check_is_fitted(self)
        return self.classifier_.predict_proba(self._examples(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's log-likelihood; for two classes, the second's less the first's."""
        check_is_fitted(self)
        scores = self.classifier_.scores(self._examples(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _examples(self, X: Any) -> Any:
        """To scikit-learn a row is always one example, where jaxhmm may read it as one step."""
        rows = X.to_numpy() if is_table(X) else X
        if self.example_shape is not None:
            return [np.reshape(row, self.example_shape) for row in rows]
        if getattr(self.model, "ndim", 2) == 1:
            return [np.reshape(row, (-1, 1)) if np.ndim(row) == 1 else row for row in rows]
        if getattr(rows, "ndim", None) == 2:
            raise ValueError(
                f"X has shape {rows.shape}. If each row is a flattened picture, give its "
                "`example_shape`; if it is a sequence, use model=jaxhmm.HMM."
            )
        return rows


class HMMEstimator(DensityMixin, TransformerMixin, BaseEstimator):
    """One `HMM` as an estimator, with hmmlearn's conventions.

    `X` is one sequence `(T, D)`, several joined with their `lengths`, a stack `(N, T, D)` or a
    list. Results are laid out as `X` is.

    Args:
        num_states: With `emission`, `covariance_type`, `num_components` and `topology`, as in
            `HMM.from_data`.
        max_iter: With `tol` and `prior`, as in `fit`.
        random_state: For the starting point; None gives the same one every time.
        options: Any further arguments for `HMM.from_data`, such as `end` or `num_symbols`.

    Attributes:
        model_: The fitted `HMM`.
        history_: With `converged_`, as in `FitResult`.
    """

    def __init__(
        self,
        num_states: int = 2,
        *,
        emission: Any = Gaussian,
        covariance_type: str | None = None,
        num_components: int | None = None,
        topology: str = "dense",
        max_iter: int = 200,
        tol: float | None = 1e-6,
        prior: Any = None,
        random_state: Any = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.num_states, self.emission, self.covariance_type = num_states, emission, covariance_type
        self.num_components, self.topology, self.max_iter = num_components, topology, max_iter
        self.tol, self.prior, self.random_state, self.options = tol, prior, random_state, options

    def fit(self, X: Any, y: Any = None, *, lengths: Any = None) -> Self:
        """Start from the data and run EM; `y` is ignored."""
        _refuse_lengths_as_y(X, y)
        dataset = read_dataset(X, 1, lengths=lengths)
        start = HMM.from_data(dataset, **_options(self, "num_states", "topology"))
        result = fit(start, dataset, max_iter=self.max_iter, tol=self.tol, prior=self.prior)
        self.model_, self.history_, self.converged_ = result.model, result.history, result.converged
        self.n_features_in_ = start.emission.num_features
        return self

    def score(self, X: Any, y: Any = None, *, lengths: Any = None) -> float:
        """The log-likelihood of all of `X`."""
        check_is_fitted(self)
        _refuse_lengths_as_y(X, y)
        return float(inference.score(self.model_, X, lengths=lengths).sum(dtype=float))

    def predict(self, X: Any, *, lengths: Any = None) -> Any:
        """The best state at each step."""
        return self._by_step(inference.decode, X, lengths)

    def predict_proba(self, X: Any, *, lengths: Any = None) -> Any:
        """The probability of each state at each step."""
        return self._by_step(inference.posterior, X, lengths)

    def transform(self, X: Any, *, lengths: Any = None) -> Any:
        """`predict_proba`, as features for a pipeline's next step."""
        return self.predict_proba(X, lengths=lengths)

    def fit_transform(self, X: Any, y: Any = None, *, lengths: Any = None) -> Any:
        """`fit`, then `transform`, both with the `lengths`."""
        return self.fit(X, y, lengths=lengths).transform(X, lengths=lengths)

    def _by_step(self, function: Any, X: Any, lengths: Any) -> Any:
        check_is_fitted(self)
        results = function(self.model_, X, lengths=lengths)
        if lengths is None and holds_examples(X, 1, self.n_features_in_):
            return results
        return results if np.ndim(X) == 3 else np.concatenate(results)


def _options(estimator: Any, *names: str) -> dict[str, Any]:
    """The parameters that are set, of those named and those that both estimators have."""
    names = (*names, "emission", "covariance_type", "num_components")
    options = {name: getattr(estimator, name) for name in names}
    key = estimator.random_state
    if key is not None and not isinstance(key, numbers.Integral):
        key = check_random_state(key).randint(2**31 - 1)
    options["key"] = None if key is None else int(key)
    given = {name: value for name, value in options.items() if value is not None}
    return given | (estimator.options or {})


def _refuse_lengths_as_y(X: Any, y: Any) -> None:
    """hmmlearn takes the lengths second; ignoring them as `y` would join the sequences."""
    if y is not None and len(y) != len(X):
        raise ValueError(
            f"Got {len(y)} values as `y` for {len(X)} rows. If they are lengths, pass `lengths=`."
        )
