"""The sequence examples run, and find what they set out to."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "least"), [("regimes", 85), ("gestures", 90), ("network", 90)])
def test_example_reports_a_good_accuracy(name, least, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    assert float(re.findall(r"([\d.]+)%", capsys.readouterr().out)[-1]) >= least


def test_the_bootstraps_intervals_hold_the_truth(capsys):
    runpy.run_path(
        str(Path(__file__).parents[1] / "examples" / "bootstrap.py"), run_name="__main__"
    )
    found = np.array(
        re.findall(r"is (\S+); its interval (\S+) to (\S+)", capsys.readouterr().out), float
    )
    assert found.shape == (2, 3) and (np.abs(found - found[:, :1]) < 0.15).all()
    assert (found[:, 1] < found[:, 2]).all()
