import numpy as np

from jaxhmm.tasks.recognition.calibration import fit_calibration


def trials(count, separation):
    """Margins of 1000 (z + separation for the true class), whose true log-ratios are known."""
    rng = np.random.default_rng(0)
    genuine = np.eye(4, dtype=bool)[rng.integers(4, size=count)]
    return 1000 * (rng.normal(size=genuine.shape) + separation * genuine), genuine


def test_finds_the_true_probabilities_and_ratios():
    margins, genuine = trials(4000, 2)
    calibration = fit_calibration(margins, genuine)
    np.testing.assert_allclose(1000 * calibration.sharpness, 2, rtol=0.06)
    np.testing.assert_allclose(calibration.log_ratios(np.array([0, 2000])), [-2, 2], atol=0.15)


def test_a_few_successes_do_not_make_it_certain():
    margins, genuine = trials(8, 50)
    calibration = fit_calibration(margins, genuine)
    np.testing.assert_allclose(calibration.probabilities(margins)[genuine].mean(), 0.9, atol=0.01)
    assert 1 < calibration.log_ratios(margins)[genuine].mean() < 3


def test_margins_that_say_nothing_give_even_odds():
    margins, genuine = trials(400, -1)
    calibration = fit_calibration(margins, genuine)
    np.testing.assert_allclose(calibration.probabilities(margins), 0.25, atol=0.01)
    np.testing.assert_allclose(calibration.log_ratios(margins), 0, atol=0.05)


def test_ruled_out_classes_get_no_probability():
    margins, genuine = trials(400, 2)
    margins[::2, 0] = np.where(genuine[::2, 0], margins[::2, 0], -np.inf)
    probabilities = fit_calibration(margins, genuine).probabilities(margins)
    assert (probabilities[margins == -np.inf] == 0).all()
    np.testing.assert_allclose(
        probabilities.max(1).mean(), genuine[range(400), margins.argmax(1)].mean(), atol=0.05
    )


def test_strangers_are_told_from_the_known():
    calibration = fit_calibration(*trials(400, 3))
    known, strangers = trials(2000, 3)[0], trials(2000, 0)[0]
    assert np.mean(calibration.familiarity(known) > 0) > 0.85
    assert np.mean(calibration.familiarity(strangers) < 0) > 0.8
