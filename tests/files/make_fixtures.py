"""Write a small file of each kind, with inputs and scores: `python -m tests.files.make_fixtures`.

Each format version has a folder under `fixtures/`. Once a version is released its files stay as
they are, because users hold files like them. `v1-released` was written by the last release of
format 1, and `v1` by its first.
"""

from pathlib import Path

import numpy as np

import jaxhmm as jh
from jaxhmm.files.migrations import FORMAT_VERSION
from tests.drawings import drawings, example_and_scene

FIXTURES = Path(__file__).with_name("fixtures")


def scores(thing, x):
    """What a loaded file must go on giving for the input `x`."""
    if isinstance(thing, jh.Classifier):
        return np.c_[thing.scores(x), thing.log_ratios(x)]
    if isinstance(thing, jh.Detector):
        return thing.score_map(x)[::4, ::4]
    if not isinstance(thing, jh.HMM):
        return jh.score(thing, x)
    if isinstance(thing.chain, jh.InputChain):
        return jh.score(thing, x[..., :-1], inputs=x[..., -1:])
    return (jh.score_all if thing.chain.num_states == 3 else jh.score)(thing, x)


def cases():
    """Each fixture's name, its content and its input. Only the stack has three states."""
    rng = np.random.default_rng(0)
    chain = jh.MarkovChain([0.6, 0.4], [[0.9, 0.1], [0.3, 0.7]])
    onward = jh.MarkovChain.left_to_right
    pair, shares = np.array([[0.5], [2.0]]), [[0.25, 0.75], [0.6, 0.4]]
    sequences, lattices = rng.normal(size=(2, 6, 2)), rng.normal(size=(2, 6, 5, 2))

    def gaussian(states):
        return jh.Gaussian(rng.normal(size=(states, 2)), rng.uniform(0.5, 2, (states, 2)))

    full = jh.Gaussian(np.eye(2), [[[2, 1], [1, 2]], [[1, 0], [0, 3]]], "full")
    yield "hmm", jh.HMM(chain, full), sequences
    yield "stack", jh.stack([jh.HMM(onward(3), gaussian(3)) for _ in range(2)]), sequences
    mixture = jh.GaussianMixture(shares, rng.normal(size=(2, 2, 2)), np.ones((2, 2, 2)))
    yield "duration", jh.HMM(jh.DurationChain.from_markov(chain, 3), mixture), sequences
    varying = jh.VaryingChain([0.5, 0.5], rng.dirichlet([1, 1], (5, 2)))
    yield "varying", jh.HMM(varying, jh.Mixture(shares, gaussian(4))), sequences

    factors = jh.Gaussian(np.eye(2), rng.uniform(0.5, 2, (2, 2, 2)), "low-rank")
    yield "low-rank", jh.HMM(chain, factors), sequences

    families = jh.Product(
        [
            jh.Bernoulli(pair / 3),
            jh.Categorical(shares),
            jh.Gamma(pair, pair + 1),
            jh.Poisson(pair),
            jh.Regression(pair[..., None], pair, pair),
            jh.StudentT(pair, pair, 4.0),
            jh.VonMises(pair, pair),
            jh.Multinomial(shares, 2),
        ]
    )
    columns = rng.integers(0, 2, (2, 6, 10)).astype(float)
    columns[..., 2] += 0.5
    columns[..., 8] = 2 - columns[..., 7]
    driven = jh.InputChain(chain, rng.normal(size=(2, 2, 1)))
    yield "families", jh.HMM(driven, families), columns

    yield "separable", jh.SeparableLatticeHMM(onward(2), onward(3), gaussian(6)), lattices
    yield "extended", jh.ExtendedLatticeHMM(onward(2), onward(3), gaussian(6), sweeps=2), lattices
    embedded = jh.EmbeddedHMM(onward(2), [onward(2), onward(3)], gaussian(5), super_axis=1)
    yield "embedded", embedded, lattices

    (pictures, labels), unseen = drawings(range(4)), drawings([4])[0]
    yield "classifier", jh.fit_classifier(pictures, labels, num_states=(3, 3)), unseen
    strips = jh.fit_classifier(pictures, labels, model="strips", num_states=2, features=jh.Pixels())
    yield "classifier-strips", strips, unseen
    shifted = rng.normal(size=(8, 6, 2)) + np.repeat([0, 2], 4)[:, None, None]
    numbered = jh.fit_classifier(shifted, [7] * 4 + [11] * 4, model=jh.HMM, num_states=2)
    yield "classifier-sequences", numbered, sequences

    example, scene = example_and_scene()
    yield "detector", jh.fit_detector([example]), scene
    yield "detector-hymel", jh.fit_detector([example], preset="hymel"), scene


def main():
    folder, expected = FIXTURES / f"v{FORMAT_VERSION}", {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, thing, x in cases():
        jh.save(folder / f"{name}.npz", thing)
        expected |= {f"{name}.input": x, f"{name}.scores": scores(thing, x)}
        again = scores(jh.load(folder / f"{name}.npz"), x)
        assert np.isfinite(again).all() and np.array_equal(again, expected[f"{name}.scores"]), name
    np.savez_compressed(FIXTURES / f"v{FORMAT_VERSION}-expected.npz", **expected)


if __name__ == "__main__":
    main()
