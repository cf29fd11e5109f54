"""What a CPU can show of how the programs would behave on a GPU or TPU, and while debugging."""

import re
import threading

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxhmm as jh
from jaxhmm.kernels.device import on_cpu, platform
from jaxhmm.run.runner import Runner
from tests import problems
from tests.emissions.cases import CASES
from tests.models.test_conformance import MODELS

MODEL = problems.hmm()
DATA = np.stack([problems.simulate(MODEL, 40, seed) for seed in range(8)])


def shaped(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def loops(jaxpr):
    """For each loop, its kind and those of the loops around it."""
    for equation in jaxpr.eqns:
        own = (equation.primitive.name,) if equation.primitive.name in ("while", "scan") else ()
        yield from [own] if own else []
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from (own + found for found in loops(inner))


def test_no_loop_over_steps_has_a_traced_length():
    def traced_loops(target):
        with platform(target):
            program = jax.make_jaxpr(jh.posterior)(MODEL, shaped(1, 100_000, 2))
        return {found.count("while") for found in loops(program.jaxpr)}

    # One `while` repeats whole passes until the blocks join; a second inside it is over steps.
    assert max(traced_loops("cpu")) == 2
    assert max(traced_loops("gpu")) == 1


@pytest.mark.parametrize("target", ["cuda", "tpu"])
def test_linear_algebra_is_the_devices_own(target):
    emission = CASES["regression-tied"]().emission
    call = jax.jit(lambda x, inputs: emission.log_density(x, inputs))
    with platform("gpu"):
        text = jax.export.export(call, platforms=[target])(
            shaped(50, 3), shaped(50, 2)
        ).mlir_module()
    assert re.search("cholesky|potrf", text)


@pytest.mark.slow
@pytest.mark.parametrize("kind, count, steps", [("diag", 16, 10**6), ("full", 64, 16_000)])
def test_a_step_fits_a_small_devices_memory(kind, count, steps):
    rng, states, features = np.random.default_rng(0), *((64, 8) if kind == "diag" else (8, 64))
    spreads = np.ones((states, features)) if kind == "diag" else [np.eye(features)] * states
    emission = jh.Gaussian(rng.normal(size=(states, features)), spreads, kind)
    model = jh.HMM(problems.dense_chain(rng, states), emission)
    with platform("gpu"):
        program = jax.jit(jh.em_step).lower(model, shaped(count, steps, features)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 5 * 2**30


def test_data_is_uploaded_once_and_by_two_threads(monkeypatch):
    sent, device_put = [], jax.device_put

    def counting(tree, *where):
        sent.extend(leaf.nbytes for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray))
        return device_put(tree, *where)

    monkeypatch.setattr(jax, "device_put", counting)
    expected = jh.fit(MODEL, DATA, max_iter=5, tol=None).history
    with platform("gpu"):
        sent.clear()
        found = jh.fit(MODEL, DATA, max_iter=5, tol=None, callback=lambda _: None).history
        meeting = threading.Barrier(2, timeout=30)
        assert sorted(Runner().map(lambda _: meeting.wait(), 2)) == [0, 1]
    assert sum(size >= DATA.nbytes for size in sent) == 1
    assert_allclose(found, expected, rtol=1e-5)


def test_work_is_shaped_for_the_device_in_use():
    gpu = jax.sharding.AbstractDevice("a GPU", None, "gpu")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((1,), "a", abstract_device=gpu)):
        assert not on_cpu()
    with jax.default_device(jax.devices("cpu")[0]):
        assert on_cpu()


@pytest.mark.slow
def test_it_runs_without_jit():
    with jax.disable_jit():
        found = MODEL.score(DATA[0, :4]), jh.em_step(MODEL, DATA[:, :4])[1]
    assert_allclose(found, [MODEL.score(DATA[0, :4]), jh.score(MODEL, DATA[:, :4]).sum()], 1e-5)


def everything(model, data, inputs):
    given = {"inputs": inputs}
    total = lambda model: jh.score(model, data, **given).sum()  # noqa: E731
    return (
        jh.em_step(model, data, **given),
        jh.decode(model, data, **given),
        jax.jit(jax.grad(total))(model),
    )


def problem(name):
    if name in MODELS:
        rng = np.random.default_rng(0)
        model = MODELS[name](rng)
        return model, rng.normal(size=(8, *(4, 3)[: model.ndim], 2)).astype("f"), None
    model, inputs = jh.HMM(MODEL.chain, CASES[name]().emission), np.float32(DATA)
    x = model.sample(jax.random.key(0), 320, inputs=inputs.reshape(-1, 2))[1]
    return model, np.float32(x).reshape(8, 40, -1), inputs


@pytest.mark.parametrize(
    "name",
    [
        "hmm",
        *(
            pytest.param(n, marks=pytest.mark.slow)
            for n in [
                "separable",
                "extended",
                "gaussian-full",
                "student-diag",
                "gamma",
                "regression-diag",
                "mixture-of-products",
            ]
        ),
    ],
)
def test_valid_data_passes_jaxs_strictest_checks(name):
    model, data, inputs = problem(name)
    with jax.debug_nans(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        (_, objective), *_ = everything(model, data, inputs)
    assert objective >= jh.score(model, data, inputs=inputs).sum() - 30
