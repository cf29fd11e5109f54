"""Which kind of device work is shaped for, and control over how it lies there."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.core import Tracer
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import PyTree

from .shortcuts import optimistic

# It is part of jit's cache key, so a trace for one kind of device is never used for another.
platform = jax.make_user_context(default_value=None)


def on_cpu() -> bool:
    """Whether to shape work for a CPU. `with platform("gpu")` tries the other shapes anywhere."""
    meshed = jax.sharding.get_abstract_mesh().abstract_device
    chosen = platform.value or meshed or jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


def stored(values: Array) -> Array:
    """The same values, computed once and laid out in this order.

    XLA would fuse a transpose into every use, and on a CPU each then runs a number at a time.
    """
    if not (on_cpu() and isinstance(values, Tracer)):
        return values
    if optimistic.value:  # This can save a copy, but a caller's own program could not be exported.
        in_order = Layout(tuple(range(values.ndim)))
        return lax.optimization_barrier(with_layout_constraint(values, in_order))
    # The first barrier stops the fusion. The second, on a flat array, fixes the order.
    return lax.optimization_barrier(lax.optimization_barrier(values).ravel()).reshape(values.shape)


def varying_like[T](tree: T, others: PyTree) -> T:
    """Inside `shard_map`, the same values, marked as differing between devices as `others` do.

    The carry of a loop and the branches of a choice must agree in that.
    """

    def axes(leaf: Any) -> frozenset:
        return jax.typeof(leaf).manual_axis_type.varying

    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    wanted = frozenset().union(*map(axes, jax.tree.leaves(others)))
    return jax.tree.map(lambda v: lax.pcast(v, tuple(wanted - axes(v)), to="varying"), tree)


def partitioned_freely[T](function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, leaving it to the compiler to divide the work among a mesh's devices.

    With explicit axes, as `jax.make_mesh` gives, each reshape would have to say how. The results
    are then whole on every device.
    """
    meshes = (
        jax.typeof(leaf).sharding.mesh
        for leaf in jax.tree.leaves(args)
        if isinstance(leaf, jax.Array)
    )
    mesh = next((m for m in (jax.sharding.get_abstract_mesh(), *meshes) if m.explicit_axes), None)
    if mesh is None:
        return function(*args)
    with jax.sharding.use_abstract_mesh(mesh):
        auto_axes: Any = jax.sharding.auto_axes
        return auto_axes(function, axes=mesh.explicit_axes, out_sharding=jax.P())(*args)
