import json
import pkgutil
import re
from importlib import import_module

import equinox as eqx
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.files.migrations import FORMAT_VERSION
from jaxhmm.files.registry import KINDS
from jaxhmm.training.numerical import Differentiated
from tests.files.make_fixtures import FIXTURES, scores

pytestmark = pytest.mark.slow

FILES = sorted(FIXTURES.glob("v*/*.npz"))


def own_kinds():
    return {name: kind for name, kind in KINDS.items() if kind.__module__.startswith("jaxhmm.")}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_committed_files_open_and_keep_their_scores(path, tmp_path):
    with np.load(FIXTURES / f"{path.parent.name}-expected.npz") as expected:
        x, wanted = expected[f"{path.stem}.input"], expected[f"{path.stem}.scores"]
    found = scores(thing := jh.load(path), x)
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=2e-3)
    jh.save(tmp_path / "again.npz", thing)
    np.testing.assert_array_equal(scores(jh.load(tmp_path / "again.npz"), x), found)


def test_every_kind_is_in_a_fixture():
    seen = set()
    for path in (FIXTURES / f"v{FORMAT_VERSION}").glob("*.npz"):
        with np.load(path) as archive:
            content = json.dumps(json.loads(archive["manifest"].item())["content"])
        seen |= set(re.findall(r'"kind": "([\w.]+)"', content))
    assert seen == set(own_kinds())


def test_every_class_that_users_can_hold_is_registered():
    for module in pkgutil.walk_packages(jh.__path__, "jaxhmm."):
        import_module(module.name)

    def family(kind):
        children = [child for child in kind.__subclasses__() if child.__module__[:7] == "jaxhmm."]
        return {kind}.union(*map(family, children))

    public = [getattr(jh, name) for name in jh.__all__]
    roots = [kind for kind in public if isinstance(kind, type) and issubclass(kind, eqx.Module)]
    kinds = set().union(*map(family, roots))
    kinds -= family(jh.Transitions) | {Differentiated}  # These exist only during a call.
    concrete = {kind for kind in kinds if not (kind.__abstractmethods__ or kind.__abstractvars__)}
    assert len(concrete) > 20
    # A running filter is the state of a computation, and no part of the file format.
    assert concrete - set(own_kinds().values()) == {jh.OnlineFilter}
