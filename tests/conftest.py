"""Most tests spend their time compiling tiny problems, so they ask XLA for little optimisation."""

import jax
import pytest

# These test rounding as users get it, or do enough arithmetic to repay the compiler.
OPTIMISED = ("test_recursions", "test_hard_inputs", "test_real_data", "files/", "cli/", "search")
SETTING = "jax_disable_most_optimizations"


@pytest.fixture(autouse=True, scope="module")
def quick_compiles(request):
    before = jax.config.read(SETTING)
    jax.config.update(SETTING, not any(part in request.node.nodeid for part in OPTIMISED))
    yield
    jax.config.update(SETTING, before)
