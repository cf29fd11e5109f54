"""Data as it comes gives the result of a clean list, or an error that names the cause."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm as jh
from jaxhmm.kernels.budget import chunk_budget
from jaxhmm.run.chunks import plan_chunks
from jaxhmm.run.runner import Runner
from tests import problems
from tests.oracles import enumerate_model, hmmlearn_twin

MODEL, SINGLE = problems.hmm(), problems.hmm(features=1)
LENGTHS = [1, 3, 7]
DATA = [problems.simulate(MODEL, steps, steps) for steps in LENGTHS]
SCORES = [hmmlearn_twin(MODEL).score(x) for x in DATA]
PADDED = np.stack([np.pad(x, [(0, 7 - len(x)), (0, 0)], constant_values=np.inf) for x in DATA])
MASK = np.arange(7) < np.array(LENGTHS)[:, None]


@pytest.mark.parametrize(
    ("data", "annotations"),
    [
        (DATA, {}),
        ([x.tolist() for x in DATA], {}),
        (np.array(DATA, object), {}),
        ([pd.DataFrame(x) for x in DATA], {}),
        (np.concatenate(DATA), {"lengths": LENGTHS}),
        (PADDED, {"lengths": LENGTHS}),
        (PADDED, {"mask": MASK}),
        (np.ma.masked_invalid(PADDED), {}),
    ],
)
def test_every_layout_scores_as_the_sequences_alone(data, annotations):
    assert_allclose(jh.score(MODEL, data, **annotations), SCORES, rtol=1e-5)


def test_lengths_work_inside_jit():
    score = jax.jit(lambda x, lengths: jh.score(MODEL, x, lengths=lengths))
    assert_allclose(score(PADDED, np.array(LENGTHS)), SCORES, rtol=1e-5)


def test_inside_jit_an_empty_row_scores_zero_and_a_misspelt_keyword_is_refused():
    model = jh.HMM(jh.MarkovChain.left_to_right(3, "any"), MODEL.emission)
    assert jax.jit(lambda n: jh.score(model, PADDED, lengths=n))(np.array([0, 3, 7]))[0] == 0
    with pytest.raises(TypeError, match="'length'"):
        jax.jit(lambda n: jh.score(model, PADDED, length=n))(np.array(LENGTHS))


def test_a_lone_array_is_one_sequence():
    assert_allclose(jh.score(MODEL, DATA[2]), SCORES[2:], rtol=1e-5)
    assert_allclose(jh.score(MODEL, DATA[2].tolist()), SCORES[2:], rtol=1e-5)
    assert jh.decode(SINGLE, [0, 1, 2]).shape == (1, 3)


def test_pandas_results_keep_the_index_and_missing_values_are_marginalised():
    frame = pd.DataFrame(DATA[2], pd.date_range("2020", periods=7)).astype("Float64")
    frame.iloc[2], frame.iloc[4, 0] = pd.NA, pd.NA
    _, posterior, path = enumerate_model(MODEL, frame.to_numpy(float, na_value=np.nan))
    (states,), (probs,) = jh.decode(MODEL, frame), jh.posterior(MODEL, frame)
    assert states.index.equals(frame.index)
    assert probs.index.equals(frame.index)
    assert_array_equal(states, path)
    assert_allclose(probs, posterior, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "data", "annotations", "cause"),
    [
        (MODEL, [], {}, "no sequences"),
        (MODEL, [DATA[1], np.zeros((0, 2))], {}, "Sequence 1 is empty"),
        (MODEL, [DATA[1], np.zeros((4, 3))], {}, "Sequence 1 has 3 features, but the model has 2"),
        (MODEL, PADDED[::-1], {}, "Sequence 1 has a value that is infinite"),
        (MODEL, np.full((3, 2), 1e300), {}, "infinite in float32"),
        (MODEL, 1e9 + DATA[2].astype(float), {}, "Feature 0 varies too little"),
        (MODEL, iter(DATA), {}, "fit_stream"),
        (MODEL, [["a", "b"]], {}, "real numbers"),
        (MODEL, np.concatenate(DATA), {"lengths": [1, 3]}, "add up to 4, but .* 11 steps"),
        (MODEL, PADDED, {"lengths": [1, 3, 9]}, "at most 7"),
        (MODEL, DATA[1], {"states": [0, 3, 1]}, "known state"),
        (MODEL, DATA[1], {"states": [0, 1]}, r"`states` for sites of shape \(3,\)"),
        (MODEL, DATA, {"weights": [1, -1, 1]}, "zero or more"),
        (SINGLE, np.zeros((4, 9)), {}, "one sequence with 9 features, or 4 sequences"),
        (SINGLE, [[0], [1], [2]], {}, "one sequence with 1 features, or 3 sequences"),
        (
            jh.HMM(jh.MarkovChain.left_to_right(3), MODEL.emission),
            DATA,
            {},
            "Sequence 0 has size 1, .* at least 3",
        ),
    ],
)
def test_bad_data_is_refused_with_its_cause(model, data, annotations, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        jh.fit(model, data, **annotations)


def test_a_stack_and_one_model_are_not_mistaken_for_each_other():
    with pytest.raises(TypeError, match="score_all"):
        jh.score(jh.stack([MODEL] * 2), DATA)
    with pytest.raises(TypeError, match="takes stacked models"):
        jh.score_all(MODEL, DATA)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 30_000), min_size=1, max_size=300), st.integers(1, 64))
def test_chunks_hold_every_example_once_within_a_bounded_size(lengths, states):
    chunks = plan_chunks([(n,) for n in lengths], lambda sites: sites[0] * states, Runner())
    assert sorted(index for chunk in chunks for index in chunk.members) == list(range(len(lengths)))
    for chunk in chunks:
        assert max(lengths[index] for index in chunk.members) <= chunk.sites[0]
        assert len(chunk.members) <= chunk.size
        assert chunk.size == 1 or chunk.size * chunk.sites[0] * states <= 16 * chunk_budget()
