"""The sequence examples run, and find what they set out to."""

import re
import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize(("name", "least"), [("regimes", 85), ("gestures", 90), ("network", 90)])
def test_example_reports_a_good_accuracy(name, least, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    assert float(re.findall(r"([\d.]+)%", capsys.readouterr().out)[-1]) >= least
