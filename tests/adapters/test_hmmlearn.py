import jax
import numpy as np
import pytest

import jaxhmm as jh

hmm = pytest.importorskip("hmmlearn.hmm")

RNG = np.random.default_rng(0)
STATES = np.arange(120) // 15 % 2
REALS = RNG.normal(size=(120, 3)) @ [[1, 0.5, 0], [0, 2, 0], [0, 0.3, 0.5]] + 2 * STATES[:, None]
SHARES = np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]])[STATES]
KINDS = ("diag", "full", "spherical", "tied")
CASES = {
    **{kind: (hmm.GaussianHMM, {"covariance_type": kind}, REALS) for kind in KINDS},
    **{f"gmm-{kind}": (hmm.GMMHMM, {"covariance_type": kind, "n_mix": 2}, REALS) for kind in KINDS},
    "categorical": (hmm.CategoricalHMM, {}, RNG.multinomial(1, SHARES).argmax(1)[:, None]),
    "multinomial": (hmm.MultinomialHMM, {}, RNG.multinomial(6, SHARES)),
    "poisson": (hmm.PoissonHMM, {}, RNG.poisson(5 * SHARES)),
}
CHAIN = jh.MarkovChain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]])


@pytest.mark.parametrize("name", CASES)
def test_scores_are_equal_there_and_back(name):
    kind, options, x = CASES[name]
    fitted = kind(n_components=2, n_iter=3, random_state=0, **options).fit(x, [45, 75])
    model = jh.from_hmmlearn(fitted)
    np.testing.assert_allclose(jh.score(model, x), fitted.score(x), rtol=2e-6)
    back = jh.to_hmmlearn(model)
    assert type(back) is kind
    np.testing.assert_allclose(back.score(x), fitted.score(x), rtol=1e-6)
    np.testing.assert_array_equal(back.predict(x), fitted.predict(x))
    assert back.sample(5, random_state=0)[0].shape == (5, x.shape[1])
    back.n_iter = 1
    np.testing.assert_allclose(back.fit(x).monitor_.history[0], fitted.score(x), rtol=1e-6)


def test_groups_of_tied_matrices_become_full_ones():
    matrices = np.eye(3) * np.array([1.0, 2.0])[:, None, None]
    emission = jh.Gaussian(REALS[:4], matrices, "tied")
    converted = jh.to_hmmlearn(jh.HMM(jh.MarkovChain.left_to_right(4, "any"), emission))
    np.testing.assert_array_equal(converted.covars_, matrices[[0, 0, 1, 1]])


def test_probabilities_too_small_for_float32_are_reported_or_kept():
    fitted = jh.to_hmmlearn(jh.HMM(CHAIN, jh.Poisson([1.0, 2.0])))
    fitted.startprob_ = np.array([1, 1e-200])
    with pytest.warns(UserWarning, match="startprob_ are too small"):
        assert jh.from_hmmlearn(fitted).chain.initial.tolist() == [1, 0]
    with jax.enable_x64():
        assert jh.from_hmmlearn(fitted).chain.initial.tolist() == [1, 1e-200]


def test_what_has_no_counterpart_is_refused():
    counts = jh.Poisson([1.0, 2.0])
    with pytest.raises(ValueError, match='end="any"'):
        jh.to_hmmlearn(jh.HMM(jh.MarkovChain.left_to_right(2), counts))
    with pytest.raises(TypeError, match="DurationChain"):
        jh.to_hmmlearn(jh.HMM(jh.DurationChain.from_markov(CHAIN, 3), counts))
    with pytest.raises(TypeError, match="Bernoulli"):
        jh.to_hmmlearn(jh.HMM(CHAIN, jh.Bernoulli([0.1, 0.9])))
    with pytest.raises(ValueError, match="GaussianHMM is not fitted"):
        jh.from_hmmlearn(hmm.GaussianHMM(2))
    with pytest.raises(TypeError, match="but got a str"):
        jh.from_hmmlearn("model.pkl")
