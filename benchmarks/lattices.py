"""The image models, in multiples of the cost of their emission table alone."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_sample_image

import jaxhmm as jh

from .timing import measure, table

MODELS = {
    "separable": jh.SeparableLatticeHMM,
    "embedded": jh.EmbeddedHMM,
    "extended": jh.ExtendedLatticeHMM,
}


def patches(count: int, size: int = 64) -> np.ndarray:
    """Grey pictures: one part of a photograph, shifted a little and with noise."""
    rng, photo = np.random.default_rng(0), load_sample_image("china.jpg")[::2, ::2].mean(-1) / 255
    corners = rng.integers(8, size=(count, 2)) + np.array([4, 50])
    pictures = np.stack([photo[y : y + size, x : x + size] for y, x in corners])
    return np.clip(pictures + 0.02 * rng.normal(size=pictures.shape), 0, 1).astype(np.float32)


def lattices(count: int, size: int = 64) -> np.ndarray:
    """The paper's features; from 64 pixels, 53 x 53 x 16."""
    return np.asarray(jax.jit(jax.vmap(jh.DCT(window=12, coefficients=4)))(patches(count, size)))


def yardstick(states: int) -> float:
    """Seconds for one jitted product of (K1 K2 x 33) by (33 x 2809)."""
    product = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest"))
    a, b = jnp.ones((states**2, 33)), jnp.ones((33, 2809))
    return measure(lambda: product(a, b)).warm


def _row(name: str, states: int, data: np.ndarray) -> list:
    model = jh.fit(MODELS[name].from_data(data, (states, states)), data, max_iter=2).model
    models, jitted, unit = jh.stack([model] * 4), jax.jit(jh.score_all), yardstick(states)
    on_host, in_jit = (
        measure(lambda: jh.score_all(models, data)),
        measure(lambda: jitted(models, data)),
    )
    np.testing.assert_allclose(on_host.result, in_jit.result, rtol=1e-4)
    step = measure(lambda: jh.fit(model, data, max_iter=2, tol=None)).warm / 2 / len(data)
    score, inside = (timing.warm / on_host.result.size for timing in (on_host, in_jit))
    return [
        name,
        f"{states} x {states}",
        1e3 * unit,
        1e3 * score,
        score / unit,
        inside / unit,
        step / score,
    ]


def report(names: list[str] = list(MODELS), sizes: tuple[int, ...] = (16, 40)) -> str:  # noqa: B006
    """Each model's time for one lattice under one model."""
    data = lattices(8)
    rows: Iterator[list] = (_row(name, states, data) for name in names for states in sizes)
    header = [
        "model",
        "states",
        "yardstick (ms)",
        "score (ms)",
        "in yardsticks",
        "same, in a caller's `jit`",
        "EM iteration, in scores",
    ]
    return table(header, rows)
