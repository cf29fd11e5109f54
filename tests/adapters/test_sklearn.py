import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")
pandas = pytest.importorskip("pandas")

from sklearn.base import clone, is_classifier  # noqa: E402
from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import FunctionTransformer, StandardScaler  # noqa: E402

import jaxhmm as jh  # noqa: E402
from jaxhmm.adapters.sklearn import HMMClassifier, HMMEstimator  # noqa: E402
from tests.drawings import drawings  # noqa: E402

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
STATES = np.arange(120) // 10 % 2
SERIES = RNG.normal(size=(120, 2)) + 8 * STATES[:, None]


def same_states(found):
    return np.array_equal(found, STATES) or np.array_equal(found, 1 - STATES)


@pytest.mark.parametrize(
    "estimator",
    [
        HMMClassifier(jh.EmbeddedHMM, features=jh.DCT(4, 2), options={"super_axis": 1}),
        HMMEstimator(3, emission=jh.GaussianMixture, num_components=2, prior=jh.Prior(sticky=2.0)),
    ],
)
def test_clones_are_alike_and_unfitted(estimator):
    copy = clone(estimator)
    assert copy.get_params() == estimator.get_params()
    assert copy.set_params(num_states=5).num_states == 5 != estimator.num_states
    assert type(estimator).__name__ in repr(copy)
    with pytest.raises(NotFittedError):
        copy.predict(SERIES)


def test_flat_pictures_in_a_pipeline_under_cross_validation():
    pictures, labels = drawings(range(4))
    rows = pandas.DataFrame(pictures.reshape(12, -1))
    options = {"num_states": 2, "features": jh.Pixels(), "mirror": False, "calibrate": False}
    classifier = HMMClassifier("strips", example_shape=(16, 16), **options)
    pipeline = make_pipeline(FunctionTransformer(lambda x: x / 255), classifier)
    assert is_classifier(pipeline) and not hasattr(pipeline, "predict_proba")
    assert cross_val_score(pipeline, rows, labels, cv=2, error_score="raise").tolist() == [1, 1]
    with pytest.raises(ValueError, match="example_shape"):
        HMMClassifier().fit(rows, labels)


def test_grid_search_over_a_classifier_of_ragged_sequences():
    labels = np.tile(np.array([9, 4], np.int16), 8)
    sequences = [RNG.normal(label, 1, 15 + n % 4 // 2) for n, label in enumerate(labels)]
    grid = {"random_state": [0, np.random.RandomState(1)]}
    classifier = HMMClassifier(jh.HMM, num_states=1)
    search = GridSearchCV(classifier, grid, cv=2, scoring="roc_auc", error_score="raise")
    best = pickle.loads(pickle.dumps(search.fit(sequences, labels).best_estimator_))
    assert search.best_score_ == 1 and best.classes_.tolist() == [4, 9]
    np.testing.assert_array_equal(best.predict(sequences), labels, strict=True)
    np.testing.assert_array_equal(best.classes_[best.predict_proba(sequences).argmax(1)], labels)
    table = np.stack([sequence[:15] for sequence in sequences])
    assert best.score(table, labels) == 1


def test_grid_search_finds_the_number_of_states():
    pipeline = make_pipeline(StandardScaler(), HMMEstimator())
    grid = {"hmmestimator__num_states": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=KFold(2), refit=False, error_score="raise")
    assert search.fit(SERIES).best_params_ == {"hmmestimator__num_states": 2}


def test_results_are_laid_out_as_the_input_is():
    estimator, halves = HMMEstimator(), SERIES.reshape(2, 60, 2)
    posterior = estimator.fit_transform(SERIES, lengths=[60, 60])
    assert estimator.converged_ and same_states(posterior.argmax(1))
    path = estimator.predict(SERIES, lengths=[60, 60])
    assert same_states(path)
    np.testing.assert_array_equal(estimator.predict(halves), path.reshape(2, 60))
    np.testing.assert_array_equal(estimator.predict(list(halves))[1], path[60:])
    np.testing.assert_array_equal(estimator.predict(pandas.DataFrame(halves[0])), path[:60])
    assert estimator.score(halves) == pytest.approx(jh.score(estimator.model_, halves).sum())
    for method in (estimator.fit, estimator.score):
        with pytest.raises(ValueError, match="pass `lengths=`"):
            method(SERIES, [60, 60])
