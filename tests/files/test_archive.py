import dataclasses
import json
import os
import pickle
import sys

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.files import registry
from jaxhmm.kernels.trees import replace
from tests.emissions.cases import CASES
from tests.files.make_fixtures import FIXTURES


def small_model():
    return jh.HMM(jh.MarkovChain.left_to_right(2), jh.Gaussian([0.0, 3.0], [1.0, 2.0]))


def assert_identical(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, eqx.Module):
        for field in dataclasses.fields(wanted):
            assert_identical(getattr(found, field.name), getattr(wanted, field.name))
    elif isinstance(wanted, tuple):
        for pair in zip(found, wanted, strict=True):
            assert_identical(*pair)
    elif hasattr(wanted, "dtype"):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert found.tobytes() == wanted.tobytes()
    else:
        assert found == wanted


@pytest.fixture
def path(tmp_path):
    jh.save(tmp_path / "mödel one.npz", small_model())
    return tmp_path / "mödel one.npz"


@pytest.fixture(autouse=True)
def registrations_are_undone():
    before = dict(registry.KINDS)
    yield
    registry.KINDS.clear()
    registry.KINDS.update(before)


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays.pop("manifest").item())
    change(manifest, arrays)
    np.savez(path, manifest=json.dumps(manifest), **arrays)


@pytest.mark.parametrize("name", CASES)
def test_each_family_comes_back_alone_and_stacked(name, path):
    model = jh.HMM(jh.MarkovChain.left_to_right(3), CASES[name]().emission)
    for thing in (model, jh.stack([model, model]), model.emission):
        jh.save(path, thing)
        assert_identical(jh.load(path), thing)
        assert jax.tree.structure(jh.load(path)) == jax.tree.structure(thing)


@pytest.mark.parametrize("name", ["duration", "varying", "families", "embedded", "separable"])
def test_stacks_of_other_models_come_back(name, path):
    models = jh.stack([jh.load(FIXTURES / "v1" / f"{name}.npz")] * 3)
    jh.save(path, models)
    assert_identical(jh.load(path), models)


@pytest.mark.parametrize(
    "labels",
    [
        ("1", "Zoë \udcff\n"),
        (-1, 2**70),
        (False, True),
        (1.0, float("inf")),
        (np.int8(1), np.uint64(2)),
        (np.str_("a"), np.str_("é b")),
        (np.False_, np.float64(2)),
    ],
)
def test_labels_keep_their_types(labels, path):
    classifier = replace(jh.load(FIXTURES / "v1" / "classifier-sequences.npz"), labels=labels)
    jh.save(path, classifier)
    assert_identical(jh.load(path), classifier)


def test_the_file_is_plain_numpy(path):
    with np.load(path, allow_pickle=False) as archive:
        assert archive["HMM.emission.means"].tolist() == [[0], [3]]
        assert json.loads(archive["manifest"].item())["version"] == 2


def test_float64_is_kept_and_never_rounded_silently(path):
    with jax.enable_x64():
        jh.save(path, model := small_model())
        assert model.emission.means.dtype == np.float64
        assert_identical(jh.load(path), model)
    with pytest.raises(ValueError, match=r"mödel one.*float64.*enable_x64"):
        jh.load(path)


def test_own_classes_must_be_registered_to_save_and_to_load(path):
    class Counts(jh.Poisson):
        unit: str = eqx.field(static=True, default="day")

    with pytest.raises(TypeError, match=r"register\(Counts\)"):
        jh.save(path, Counts([1.0]))
    assert jh.register(Counts, "mine.Counts") is Counts
    jh.save(path, Counts([1.0], "year"))
    assert_identical(jh.load(path), Counts([1.0], "year"))
    rewrite(path, lambda manifest, _: manifest["content"]["fields"].pop("unit"))
    assert jh.load(path).unit == "day"
    del registry.KINDS["mine.Counts"]
    with pytest.raises(ValueError, match=r"mödel one.*'mine.Counts'.*register"):
        jh.load(path)


def test_a_name_can_be_taken_over_only_by_the_same_definition():
    def define():
        return jh.register(type("Counts", (jh.Poisson,), {}))

    first, latest = define(), define()
    assert registry.KINDS["Counts"] is latest is not first
    with pytest.raises(ValueError, match="'Gaussian' is taken"):
        jh.register(latest, "Gaussian")
    with pytest.raises(TypeError, match="Expected a class"):
        jh.register("Counts")


def test_names_in_a_file_are_never_imported(path):
    rewrite(path, lambda manifest, _: manifest["content"].update(kind="tabnanny.NannyNag"))
    with pytest.raises(ValueError, match="not registered"):
        jh.load(path)
    assert "tabnanny" not in sys.modules


MEANS = "HMM.emission.means"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, a: m.update(version=99), "version 99.*Upgrade"),
        (lambda m, a: m.update(version="1"), "not written by jaxhmm"),
        (lambda m, a: m.update(format="other"), "not written by jaxhmm"),
        (lambda m, a: m.update(content=3), "holds no model"),
        (lambda m, a: m["content"]["fields"].pop("chain"), "no `chain`"),
        (lambda m, a: m["content"]["fields"].update(extra=1), "unknown fields.*extra"),
        (lambda m, a: a.pop(MEANS), f"lacks '{MEANS}'"),
        (lambda m, a: a.update({MEANS: a[MEANS][:1]}), r"shape \(2, 1\).*shape \(1, 1\)"),
        (lambda m, a: a.update({MEANS: a[MEANS].astype(object)}), "damaged"),
        (lambda m, a: a[MEANS].fill(np.nan), "`means` must be finite"),
        (lambda m, a: a["HMM.chain.final"].fill(np.nan), "`final` holds NaN"),
        (lambda m, a: a["HMM.chain.transition"].fill(1), "must sum to 1"),
        (lambda m, a: a["HMM.emission.covariances"].fill(-1), "must be positive"),
    ],
)
def test_altered_files_are_named(path, change, message):
    rewrite(path, change)
    with pytest.raises(ValueError, match=f"mödel one.npz .*{message}"):
        jh.load(path)


def test_foreign_files_are_named(path):
    writers = (np.save, np.savez, lambda file, values: pickle.dump(values, file))
    for write in writers:
        with open(path, "wb") as file:
            write(file, np.arange(3))
        with pytest.raises(ValueError, match=r"mödel one.npz .*not written by jaxhmm"):
            jh.load(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        jh.load(path.with_name("absent.npz"))


def test_a_cut_or_a_flipped_bit_never_gives_another_model(path):
    whole, model = path.read_bytes(), small_model()
    for position in range(0, len(whole), 17):
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="mödel one"):
            jh.load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            assert_identical(jh.load(path), model)
        except ValueError as error:
            assert str(path) in str(error)


def test_what_could_not_be_loaded_is_not_saved(path):
    model, before = small_model(), path.read_bytes()
    with pytest.raises(TypeError, match=r"FitResult.*`\.model`"):
        jh.save(path, jh.FitResult(model, np.zeros(1), True))
    with pytest.raises(TypeError, match=r"save\(path, thing\)"):
        jh.save(model, path)
    with pytest.raises(TypeError, match=r"HMM.chain is of type dict"):
        jh.save(path, replace(model, chain={}))
    with pytest.raises(ValueError, match="must be finite"):
        jh.save(path, jax.tree.map(lambda leaf: np.full(leaf.shape, np.nan), model))
    assert path.read_bytes() == before


def test_a_failed_write_leaves_the_old_file_and_no_other(path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match=r"No space.*mödel one"):
        jh.save(path, small_model())
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_exactly_the_given_path_is_written(tmp_path):
    model, target, link = small_model(), tmp_path / "model.hmm", tmp_path / "latest"
    jh.save(str(target), model)
    target.chmod(0o640)
    link.symlink_to(target)
    jh.save(link, model.chain)
    assert sorted(os.listdir(tmp_path)) == ["latest", "model.hmm"]
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert_identical(jh.load(target), model.chain)
    with pytest.raises(FileNotFoundError, match=r"folder does not exist.*absent/a\.npz"):
        jh.save(tmp_path / "absent" / "a.npz", model)
    with pytest.raises(IsADirectoryError):
        jh.save(tmp_path, model)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(PermissionError, match="not a regular file"):
        jh.save(tmp_path / "pipe", model)
