"""Two suites. `pytest` runs the quick one, and `pytest --slow` the other.

The quick suite spends its time compiling tiny problems, so it asks XLA for little optimisation.
The slow one is compiled as users' programs are, and has the shapes in annotations enforced. It
holds the tests marked `slow`, and again those whose subject is rounding.
"""

import jax

import jaxhmm
from tests import shapes

IN_BOTH = "kernels/", "test_extremes", "test_long_gradients", "test_trajectory"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow suite, not the quick one")


def pytest_configure(config):
    if config.getoption("--slow"):
        shapes.enforce(jaxhmm)
    else:
        jax.config.update("jax_disable_most_optimizations", True)


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        is_slow = item.get_closest_marker("slow") is not None
        if config.getoption("--slow"):
            return is_slow or any(part in item.nodeid for part in IN_BOTH)
        return not is_slow

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
