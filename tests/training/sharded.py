"""Checks that need several devices, which `test_devices` runs in a process that has two."""

import sys

import jax
import numpy as np
from numpy.testing import assert_allclose

import jaxhmm as jh
from tests import problems
from tests.emissions.cases import CASES
from tests.models.test_conformance import MODELS

WHOLE, SPLIT = jax.P(), jax.P("examples")


def assert_same(found, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=2e-4, atol=2e-3), found, expected)


def problem(name):
    rng = np.random.default_rng(0)
    if name in MODELS:
        model = MODELS[name](rng)
        return model, rng.normal(size=(16, *(4, 3)[: model.ndim], 2)).astype("f")
    model = jh.HMM(problems.dense_chain(rng, 3), CASES[name.removeprefix("long ")]().emission)
    x = np.float32(model.sample(jax.random.key(0), 6000)[1])
    return model, x.reshape(2 if name.startswith("long") else 20, -1, x.shape[1])


def inside_shard_map(mesh, model, data):
    def total(model, data):
        return jh.score(model, data).sum()

    def work(model, data):
        state = jh.em_update(
            jh.em_init(model, data, axis_name="examples"), data, axis_name="examples"
        )
        fitted = jh.fit(model, data, max_iter=3, tol=1e-9, axis_name="examples")
        pooled = state.model, state.regulariser.floor, fitted.history, jax.grad(total)(model, data)
        return pooled, jh.decode(model, data)

    sharded = jax.shard_map(work, mesh=mesh, in_specs=(WHOLE, SPLIT), out_specs=(WHOLE, SPLIT))
    found = jax.jit(sharded)(model, jax.device_put(data, jax.NamedSharding(mesh, SPLIT)))
    state = jh.em_update(jh.em_init(model, data), data)
    history, gradient = (
        jh.fit(model, data, max_iter=3, tol=None).history,
        jax.grad(total)(model, data),
    )
    assert_same(
        found, ((state.model, state.regulariser.floor, history, gradient), jh.decode(model, data))
    )


def on_a_set_mesh(mesh, model, data):
    expected = jh.em_step(model, data), jh.score(model, data)
    both = jax.jit(lambda model, data: (jh.em_step(model, data), jh.score(model, data)))
    placed = jax.device_put(data, jax.NamedSharding(mesh, SPLIT))
    assert_same(both(model, placed), expected)
    with jax.set_mesh(mesh):
        assert_same(both(model, placed), expected)
        inside = jax.device_put(jax.device_get(model))
        assert_same((jh.em_step(inside, data, mesh=mesh), jh.score(inside, data)), expected)


if __name__ == "__main__":
    globals()[sys.argv[1]](jax.make_mesh((2,), ("examples",)), *problem(sys.argv[2]))
