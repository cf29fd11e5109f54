"""The image models, in multiples of the cost of their emission table alone."""

import itertools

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


# Flat sky gives states so narrow that the Gaussians must leave their quickest form.
SCENES = {"petals": ("flower.jpg", (70, 120)), "sky and roof": ("china.jpg", (4, 50))}


def patches(count: int, size: int = 64, scene: str = "sky and roof") -> np.ndarray:
    """Grey pictures: one part of a photograph, shifted a little and with noise."""
    (name, corner), rng = SCENES[scene], np.random.default_rng(0)
    photo = load_sample_image(name)[::2, ::2].mean(-1) / 255
    corners = rng.integers(8, size=(count, 2)) + np.array(corner)
    pictures = np.stack([photo[y : y + size, x : x + size] for y, x in corners])
    return np.clip(pictures + 0.02 * rng.normal(size=pictures.shape), 0, 1).astype(np.float32)


def lattices(count: int, size: int = 64, scene: str = "sky and roof") -> np.ndarray:
    """The paper's features; from 64 pixels, 53 x 53 x 16."""
    describe = jax.jit(jax.vmap(jh.DCT(window=12, coefficients=4)))
    return np.asarray(describe(patches(count, size, scene)))


def yardstick(states: int) -> float:
    """Seconds for one jitted product of (K1 K2 x 33) by (33 x 2809)."""
    product = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest"))
    a, b = jnp.ones((states**2, 33)), jnp.ones((33, 2809))
    return measure(lambda: product(a, b)).warm


def _row(scene: str, name: str, states: int, unit: float) -> list:
    data = lattices(8, scene=scene)
    model = jh.fit(MODELS[name].from_data(data, (states, states)), data, max_iter=2).model
    models, jitted = jh.stack([model] * 4), jax.jit(jh.score_all)
    on_host, in_jit = (
        measure(lambda: jh.score_all(models, data)),
        measure(lambda: jitted(models, data)),
    )
    np.testing.assert_allclose(on_host.result, in_jit.result, rtol=1e-4)
    step = measure(lambda: jh.fit(model, data, max_iter=2, tol=None)).warm / 2 / len(data)
    score, inside = (timing.warm / on_host.result.size for timing in (on_host, in_jit))
    return [
        scene,
        name,
        f"{states} x {states}",
        1e3 * unit,
        1e3 * score,
        score / unit,
        inside / unit,
        step / score,
    ]


def report() -> str:
    """Each model's time for one lattice under one model."""
    # The least of several, since a run that has to fetch fresh memory would flatter the models.
    units = {states: min(yardstick(states) for _ in range(3)) for states in (16, 40)}
    rows = (_row(*case, units[case[2]]) for case in itertools.product(SCENES, MODELS, units))
    header = [
        "pictures",
        "model",
        "states",
        "yardstick (ms)",
        "score (ms)",
        "in yardsticks",
        "same, in a caller's `jit`",
        "EM iteration, in scores",
    ]
    return table(header, rows)
