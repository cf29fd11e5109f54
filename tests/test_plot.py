import io
import sys

import numpy as np
import pytest

import jaxhmm as jh
from tests.drawings import example_and_scene

Figure = pytest.importorskip("matplotlib.figure").Figure
ONWARD = jh.MarkovChain.left_to_right


@pytest.fixture
def ax():
    figure = Figure((3, 2), dpi=40)
    yield figure.subplots()
    figure.savefig(io.BytesIO())


def spans(collection):
    return [
        (path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in collection.get_paths()
    ]


def test_states_shade_each_run(ax):
    assert jh.plot.states(np.arange(100.0, 106), [0, 0, 2, -1, 0, 0], ax=ax) is ax
    assert [band.get_label() for band in ax.collections] == ["state 0", "state 2"]
    assert list(map(spans, ax.collections)) == [[(-0.5, 1.5), (3.5, 5.5)], [(1.5, 2.5)]]
    assert ax.get_ylim()[0] > 99


def test_states_follow_an_index_of_dates(ax):
    pandas = pytest.importorskip("pandas")
    series = pandas.Series([1.0, np.nan, 3.0], pandas.date_range("1970-01-11", periods=3))
    jh.plot.states(series, [1, 1, 0], ax=ax)
    assert list(map(spans, ax.collections)) == [[(11.5, 12.5)], [(9.5, 11.5)]]


def test_posterior_stacks_the_states_in_their_colours(ax):
    jh.plot.posterior([[0.25, 0.75]] * 3, ax=ax)
    assert [area.get_paths()[0].vertices[:, 1].max() for area in ax.collections] == [0.25, 1]
    jh.plot.states([0, 1], [0, 1], ax=ax)
    colours = [area.get_facecolor()[0, :3].tolist() for area in ax.collections]
    assert colours[:2] == colours[2:] and colours[0] != colours[1]


def test_transitions_label_the_allowed_moves(ax):
    jh.plot.transitions(jh.HMM(ONWARD(2, stay=0.75), jh.Poisson([1.0, 2.0])), ax=ax)
    labels = {text.get_position(): text.get_text() for text in ax.texts}
    assert labels == {(0, 0): "0.75", (1, 0): "0.25", (1, 1): "1.00"}


def test_history_and_roc_draw_their_curves(ax):
    jh.plot.history(jh.FitResult(None, np.array([-3.0, -2.0]), True), ax=ax, label="EM")
    jh.plot.roc([2.0, 4.0], [1.0, 3.0], ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0, -3], [1, -2]]
    assert np.trapezoid(ax.lines[1].get_ydata(), ax.lines[1].get_xdata()) == 0.75


def test_lattice_means_are_laid_out_as_the_states(ax):
    def numbered(count):
        return jh.Gaussian(np.arange(count)[:, None] * [0, 1], np.ones((count, 2)))

    jh.plot.lattice_means(jh.SeparableLatticeHMM(ONWARD(2), ONWARD(3), numbered(6)), 1, ax=ax)
    uneven = jh.EmbeddedHMM(ONWARD(2), [ONWARD(1), ONWARD(2)], numbered(3), super_axis=1)
    jh.plot.lattice_means(uneven, 1, ax=ax)
    drawn = [image.get_array().tolist() for image in ax.images]
    assert drawn == [[[0, 1, 2], [3, 4, 5]], [[0, 1], [None, 2]]]


def test_alignment_draws_the_borders_in_pixels(ax):
    states = np.stack([[[0, 0], [1, 1]], [[0, 1], [0, 0]]], -1)
    jh.plot.alignment(np.zeros((10, 14)), states, margin=1, ax=ax)
    across, down = (np.array(lines.get_segments()).tolist() for lines in ax.collections)
    assert across == [[[1, 5], [7, 5]], [[7, 5], [13, 5]]]
    assert down == [[[7, 1], [7, 5]]]


def test_detections_are_boxed_and_ranked(ax):
    jh.plot.detections(example_and_scene()[1], [jh.Detection(28, 12, 12, 16, 0.987)], ax=ax)
    assert ax.patches[0].get_path().get_extents().extents.tolist() == [28, 12, 40, 28]
    assert ax.texts[0].get_text() == "1: 0.99"


def test_wrong_input_is_explained(ax):
    with pytest.raises(ValueError, match="3 steps, but the path has 2"):
        jh.plot.states([1, 2, 3], [0, 1], ax=ax)
    with pytest.raises(ValueError, match=r"\(T, K\), for one sequence, but got \(1, 3, 2\)"):
        jh.plot.posterior(np.ones((1, 3, 2)), ax=ax)
    with pytest.raises(TypeError, match="DurationChain has no single transition matrix"):
        jh.plot.transitions(jh.DurationChain.from_markov(ONWARD(2), 3), ax=ax)
    with pytest.raises(TypeError, match="Expected an image model"):
        jh.plot.lattice_means(ONWARD(2), ax=ax)


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ModuleNotFoundError, match=r"jaxhmm\[plot\]"):
        jh.plot.history([1.0])
