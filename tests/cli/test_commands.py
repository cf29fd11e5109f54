import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import jaxhmm as jh
from jaxhmm.cli import main
from jaxhmm.cli.cache import enable_cache
from jaxhmm.cli.output import show
from jaxhmm.kernels.trees import replace
from tests.drawings import drawing, drawings, example_and_scene
from tests.files.make_fixtures import FIXTURES

pytestmark = pytest.mark.slow

CLASSES = {"[bold]Zoë": "bars", "two words": "rings", "007": "stripes"}
SAVED = FIXTURES / "v1"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """A current folder with pictures in it, and an environment that is put back afterwards."""
    monkeypatch.chdir(tmp_path)
    for label, name in CLASSES.items():
        Path("people", label).mkdir(parents=True)
        for seed in range(4):
            Image.fromarray(drawing(name, seed)).save(f"people/{label}/{seed}.png")
        Image.fromarray(drawing(name, 4)).save(f"{name}.png")
    Path("people/007/README").write_text("Not a picture.")
    Path("cut.png").write_bytes(Path("bars.png").read_bytes()[:99])
    for name, picture in zip(("example", "scene"), example_and_scene(), strict=True):
        Image.fromarray(picture).save(f"{name}.png")
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(tmp_path / "cache")):
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        yield


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        problems = [line for line in err.splitlines() if line.startswith("jaxhmm: ")]
        return status, json.loads(out) if "--json" in arguments else out, problems

    return run


def test_train_and_identify_carry_on_past_bad_pictures(run):
    shutil.copy("cut.png", "people/007/9.png")
    status, rows, problems = run("train", "people", "-o", "saved", "--model", "strips", "--json")
    assert (status, rows) == (1, [{"file": "saved", "classes": 3, "pictures": 12}])
    assert len(problems) == 1 and "people/007/9.png" in problems[0]

    good = ["./bars.png", "rings.png", "stripes.png"]
    status, rows, problems = run("identify", "saved", "cut.png", *good, "absent.png", "--json")
    assert [(row["file"], row["label"]) for row in rows] == list(zip(good, CLASSES, strict=True))
    assert status == 1 and "cut.png" in problems[0] and "absent.png" in problems[1]
    classifier = jh.load("saved")
    assert [row["score"] for row in rows] == classifier.scores(good).max(1).tolist()
    wanted = classifier.predict_proba(good).max(1)
    np.testing.assert_allclose([row["probability"] for row in rows], wanted, rtol=1e-9)

    status, table, problems = run("identify", "saved", *good)
    assert (status, problems) == (0, [])
    assert table.splitlines()[1].split()[:2] == ["./bars.png", "[bold]Zoë"]


def test_strangers_and_classifiers_without_probabilities(run):
    classifier = jh.load(SAVED / "classifier-strips.npz")
    jh.save("two.npz", classifier.remove("stripes").calibrate(*drawings(range(4))))
    rows = run("identify", "two.npz", "bars.png", "stripes.png", "--strangers", "--json")[1]
    assert [row["label"] for row in rows] == ["bars", None]
    jh.save("plain.npz", replace(classifier, calibration=None))
    assert list(run("identify", "plain.npz", "bars.png", "--json")[1][0]) == [
        "file",
        "label",
        "score",
    ]
    assert "cannot tell strangers" in run("identify", "plain.npz", "bars.png", "--strangers")[2][0]


def test_evaluate_tests_on_the_pictures_that_it_did_not_train_on(run):
    shutil.copy("bars.png", "people/007/10.png")
    status, (result,), _ = run("evaluate", "people", "--model", "strips", "--train", 3, "--json")
    mistake = {"file": "people/007/10.png", "label": "007", "predicted": "[bold]Zoë"}
    counts = {"trained": 9, "tested": 4, "correct": 3, "accuracy": 0.75}
    assert (status, result) == (0, {**counts, "mistakes": [mistake]})


def test_evaluate_takes_a_saved_classifier(run):
    os.rename("people/007", "people/stripes")
    table = run("evaluate", "people", "--classifier", SAVED / "classifier-strips.npz")[1]
    assert table.splitlines()[1].split() == ["0", "12", "4", "0.333"]
    assert table.count(".png") == 8


def test_find_marks_each_scene_and_names_those_it_cannot_search(run):
    Image.new("RGB", (5, 5)).save("tiny.png")
    scenes = ["cut.png", "scene.png", "tiny.png"]
    options = ["--scale", 1, "--top", 1, "--json"]
    status, rows, problems = run("find", "example.png", *scenes, "-o", "marked.png", *options)
    box = [rows[0][key] for key in ("file", "x", "y", "width", "height")]
    assert (status, len(rows), box) == (1, 1, ["scene.png", 28, 12, 12, 16])
    assert "cut.png" in problems[0] and "tiny.png: The scene is 5 x 5" in problems[1]
    assert [path.name for path in Path().glob("marked*")] == ["marked-2.png"]
    with Image.open("marked-2.png") as marked:
        assert marked.getpixel((26, 20)) == (0, 255, 0)
        np.testing.assert_array_equal(marked.crop((28, 12, 40, 28)), example_and_scene()[0])
    status, again, _ = run("find", SAVED / "detector.npz", "scene.png", "-o", "one.jpg", *options)
    assert status == 0 and (again[0]["x"], again[0]["y"]) == (28, 12) and Path("one.jpg").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train people", "Missing option"),
        ("train people -o a --model cubic", "cubic"),
        ("train absent -o a", "absent: No such file"),
        ("train people/007 -o a", "no subfolders"),
        ("train people -o absent/a.npz", "absent/a.npz: Its folder does not exist"),
        ("train people -o people", "people: Is a folder"),
        ("train people -o people/../people/007/1.png", "would overwrite an input"),
        ("evaluate people --train 4", "left to test on"),
        ("evaluate people --train 2 --classifier a", "already trained"),
        ("identify bars.png rings.png", "bars.png is damaged or cut short, or was not written"),
        ("identify {saved}/hmm.npz bars.png", "HMM, not a Classifier"),
        ("identify {saved}/classifier-sequences.npz bars.png", "classifies sequences"),
        ("identify {saved}/classifier.npz people", "people: Is a directory"),
        ("find cut.png scene.png", "cut.png is damaged"),
        ("find example.png scene.png -o ./scene.png", "would overwrite an input"),
        ("find example.png scene.png -o example.png", "would overwrite an input"),
        ("find example.png scene.png scene-1.png -o scene.png", "would overwrite an input"),
        ("find example.png scene.png -o marked", "picture format"),
        ("find example.png scene.png -o marked.xbm", "picture format"),
        ("find example.png scene.png --scale 0", "positive"),
        ("find example.png scene.png --top 0", "--top"),
    ],
)
def test_a_mistake_gives_one_line_before_any_work(arguments, message, capsys):
    shutil.copy("scene.png", "scene-1.png")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert main([word.format(saved=SAVED) for word in arguments.split()]) > 0
    out, err = capsys.readouterr()
    assert out == "" and len(err.splitlines()) == 1 and message in err
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_tables_line_up_and_spell_out_control_codes(capsys):
    show([{"label": "山田", "n": 1}, {"label": "e\u0301\x1b\n\udcff", "n": 20}], as_json=False)
    wanted = ["label           n", "山田            1", "e\u0301\\x1b\\n\\udcff  20"]
    assert capsys.readouterr().out.splitlines() == wanted


def test_the_cache_is_optional_and_the_users_choice_wins():
    with mock.patch.dict(os.environ, XDG_CACHE_HOME="bars.png"):
        enable_cache()
        assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
    os.environ["JAX_COMPILATION_CACHE_DIR"] = "mine"
    enable_cache()
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == "mine"


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_help_does_not_import_jax():
    result = python("-X", "importtime", "-m", "jaxhmm", "--help")
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "identify" in result.stdout and "typer" in imported
    assert not imported & {"jax", "numpy", "PIL"}


def test_a_real_run_fills_the_cache():
    result = python("-m", "jaxhmm", "identify", SAVED / "classifier-strips.npz", "rings.png")
    assert result.stdout.splitlines()[1].split()[:2] == ["rings.png", "rings"]
    assert any(Path("cache/jaxhmm").iterdir())
