import jax
import numpy as np
import pytest
from scipy import ndimage

import jaxhmm as jh

pytestmark = pytest.mark.slow

NAMES = np.array(["Zoë", "al", "Bo", "cy d", "Di", "Ed"])


def portraits(people, count, seed):
    """Symmetric random textures, each shifted, dimmed and given noise; and their names."""
    rng, pictures = np.random.default_rng(seed), []
    for person in np.repeat(people, count):
        texture = ndimage.gaussian_filter(np.random.default_rng(person).normal(size=(21, 21)), 1.2)
        picture = ndimage.shift(texture + texture[:, ::-1], rng.uniform(-1, 1, 2), mode="nearest")
        picture = 0.5 + 0.3 * (picture + rng.normal(0, 0.05, picture.shape))
        pictures.append(np.clip(picture * rng.uniform(0.6, 1), 0, 1))
    return np.array(pictures), np.repeat(NAMES[people], count)


TRAIN, TEST = portraits(range(4), 4, 0), portraits(range(4), 4, 1)


@pytest.fixture(scope="module")
def classifier():
    return jh.fit_classifier(*TRAIN)


def test_names_unseen_pictures_of_any_size(classifier):
    pictures, names = TEST
    mixed = [ndimage.zoom(picture, 1 + n % 3, order=1) for n, picture in enumerate(pictures)]
    assert list(classifier.classes) == ["Bo", "Zoë", "al", "cy d"]
    assert classifier.learning.mirror
    np.testing.assert_array_equal(classifier.predict(mixed), names)


def test_scores_are_each_class_models_own(classifier):
    own = jh.score(classifier.model_of("al"), classifier.front_end(TEST[0]))
    np.testing.assert_allclose(classifier.scores(TEST[0])[:, 2], own, 1e-5)


def test_probabilities_favour_the_truth_without_certainty(classifier):
    probabilities = classifier.predict_proba(TEST[0])
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert 0.7 < probabilities[TEST[1][:, None] == classifier.classes].mean() < 0.99


def test_verifies_claims_and_rejects_strangers(classifier):
    pictures, names = TEST
    assert classifier.verify(pictures, names).all()
    assert not classifier.verify(pictures, np.roll(names, 4)).any()
    strangers = portraits([4, 5], 4, 2)[0]
    found = classifier.identify([*pictures[::2], *strangers])
    assert found == [*names[::2], *[None] * 8]


def test_enrolling_and_removing_leave_the_others_alone(classifier):
    changed = classifier.enrol(*portraits([4], 4, 3)).remove("Zoë")
    assert list(changed.classes) == ["Bo", "Di", "al", "cy d"]
    pictures, names = portraits(range(1, 5), 4, 4)
    np.testing.assert_array_equal(changed.predict(pictures), names)
    others = [0, 2, 3]
    before, after = classifier.scores(pictures), changed.scores(pictures)
    np.testing.assert_array_equal(before[:, others], after[:, others])


def test_an_enrolled_class_is_trained_as_the_first_ones_were(classifier):
    again = classifier.remove(["Bo"]).enrol(TRAIN[0][8:12], TRAIN[1][8:12])
    for mine, first in zip(*map(jax.tree.leaves, (again.models, classifier.models)), strict=True):
        np.testing.assert_allclose(mine, first, atol=1e-4)


def test_a_shortlist_keeps_the_exact_scores_of_the_best(classifier):
    full, short = classifier.scores(TEST[0]), classifier.scores(TEST[0], shortlist=2)
    kept = short > -np.inf
    assert (kept.sum(1) == 2).all()
    np.testing.assert_allclose(short[kept], full[kept], 1e-5)
    np.testing.assert_array_equal(short.argmax(1), full.argmax(1))


def test_one_picture_a_class_names_but_gives_no_probabilities_until_calibrated():
    classifier = jh.fit_classifier(TRAIN[0][::4], TRAIN[1][::4])
    np.testing.assert_array_equal(classifier.predict(TEST[0]), TEST[1])
    with pytest.raises(ValueError, match="not calibrated"):
        classifier.predict_proba(TEST[0])
    assert classifier.calibrate(*TEST).verify(*TRAIN).all()


def test_mirror_images_can_be_different_classes():
    pictures = TRAIN[0].copy()
    pictures[:, :, :10] = 0.5
    both = np.concatenate([pictures[:8], pictures[:8, :, ::-1]])
    labels = np.repeat(np.arange(4), 4)
    np.testing.assert_array_equal(jh.fit_classifier(both, labels).predict(both), labels)


def test_blank_pictures_get_finite_scores(classifier):
    assert np.isfinite(classifier.scores(np.zeros((16, 9, 9)))).all()


@pytest.mark.parametrize(
    "options",
    [
        {"model": "strips", "num_states": 5},
        {"model": jh.EmbeddedHMM, "num_states": (3, (3, 5, 3))},
        {"model": jh.SeparableLatticeHMM, "features": jh.DCT(4, 2), "emission": jh.Gaussian},
    ],
    ids=["strips", "embedded", "separable"],
)
def test_the_other_models(options):
    classifier = jh.fit_classifier(*TRAIN, calibrate=False, **options)
    assert np.mean(classifier.predict(TEST[0]) == TEST[1]) > 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": TRAIN[1][1:]}, "15 labels for 16"),
        ({"labels": [1, *TRAIN[1][1:]]}, "all strings or all numbers"),
        ({"labels": [np.nan] * 16}, "Label 0 is nan"),
        ({"examples": 20 * TRAIN[0] - 10}, "Picture 0 .* cannot be pixels"),
        ({"model": "extended"}, "expected a class"),
        ({"model": jh.HMM, "features": jh.DCT()}, "model='strips'"),
        ({"features": jh.DCT}, "instance of jaxhmm.Features"),
        ({"features": jh.Pixels(), "num_states": 30}, "21 x 21 sites, too few for 30 x 30"),
        ({"size": 5000}, "past the limit"),
    ],
)
def test_bad_training_input(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jh.fit_classifier(**{"examples": TRAIN[0], "labels": TRAIN[1], **changes})


def test_bad_requests(classifier):
    for request, message in [
        (lambda: classifier.enrol(*TEST), "already enrolled"),
        (lambda: classifier.enrol(TEST[0], [1] * 16), "all strings or all numbers"),
        (lambda: classifier.remove("Ed"), "'Ed' is not among"),
        (lambda: classifier.remove(classifier.classes), "every class"),
        (lambda: classifier.scores(TEST[0], shortlist=0), "positive number"),
        (lambda: classifier.calibrate(TEST[0], ["Ed"] * 16), "of a known class"),
    ]:
        with pytest.raises(ValueError, match=message):
            request()


def test_a_mesh_changes_nothing(classifier):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("examples",))
    shared = jh.fit_classifier(*TRAIN, mesh=mesh)
    np.testing.assert_allclose(shared.scores(TEST[0], mesh=mesh), classifier.scores(TEST[0]), 1e-4)
    np.testing.assert_array_equal(shared.predict(TEST[0], shortlist=2, mesh=mesh), TEST[1])
