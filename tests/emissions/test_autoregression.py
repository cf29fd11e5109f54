import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh


def test_lagged_marks_frames_whose_past_is_incomplete():
    series = pd.Series([1, 2, 3, np.nan, 5, 6, 7], index=list("abcdefg"))
    (x,), (inputs,) = jh.lagged([series], 2)
    assert x.dropna().to_dict() == {"c": 3, "g": 7}
    np.testing.assert_array_equal(inputs[[2, 6]], [[2, 1], [6, 5]])
    assert np.isfinite(inputs).all()


def test_lagged_keeps_stacked_sequences_apart():
    x, inputs = jh.lagged(np.arange(12).reshape(2, 3, 2), 1)
    assert np.isnan(x[:, 0]).all()
    np.testing.assert_array_equal(inputs[1, 1:], [[6, 7], [8, 9]])
    with pytest.raises(ValueError, match="more than 3 steps"):
        jh.lagged(np.ones(3), 3)


def test_a_switching_autoregression_is_recovered_far_from_zero():
    rng, slopes = np.random.default_rng(0), np.array([-0.7, 0.9])
    series = [0.0]
    for state in np.arange(1000) // 50 % 2:
        series.append(slopes[state] * series[-1] + rng.normal())
    x, inputs = jh.lagged(np.array(series) + 1e4, 1)
    start = jh.HMM.from_data(x, 2, emission=jh.Regression, inputs=inputs)
    emission = jh.fit(start, x, inputs=inputs).model.emission
    np.testing.assert_allclose(np.sort(emission.coefficients.ravel()), slopes, atol=0.07)
    np.testing.assert_allclose(emission.covariances, 1, atol=0.15)
