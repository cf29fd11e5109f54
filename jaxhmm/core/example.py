"""One sequence or lattice, with everything that may come with it."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from ..kernels.arrays import as_rows, pad_axis
from ..kernels.blocks import Blocks


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Complete:
    """The promise, known while tracing, that every value of an example is present and finite."""


class Example(NamedTuple):
    """An observation at each site of a sequence `(T,)` or a lattice `(H, W)`.

    Attributes:
        x: `(*sites, D)`. NaN marks a missing value.
        mask: `(*sites,)`, False where there is no observation. The example ends, on each axis,
            at its last True, so padding changes nothing.
        inputs: `(*sites, U)`, covariates for the emission or the chain.
        states: The known state at each site, shaped like `decode`'s result; -1 where unknown.
        weight: How many times the example counts in training.
        complete: A `Complete`, if the mask only marks padding and that holds real observations.

    A batch is the same with a first axis on every array.
    """

    x: Any
    mask: Any = None
    inputs: Any = None
    states: Any = None
    weight: Any = None
    complete: Any = None

    def extent(self, axis: int) -> Array | None:
        """The size on one axis without its padding; None if there is no mask."""
        if self.mask is None:
            return None
        used = jnp.moveaxis(self.mask, axis, 0).reshape(self.mask.shape[axis], -1).any(1)
        return jnp.where(used, jnp.arange(1, len(used) + 1), 0).max()

    def lengths(self) -> Array:
        """The length of each sequence in a batch."""
        if self.mask is None:
            return jnp.full(len(self.x), self.x.shape[1], jnp.int32)
        if self.complete:
            return self.mask.sum(1, dtype=jnp.int32)
        return jnp.where(self.mask, jnp.arange(1, self.mask.shape[1] + 1, dtype=jnp.int32), 0).max(
            1
        )

    def folded(self, blocks: Blocks) -> Example:
        """What a batch of sequences holds at each step, folded."""
        x, inputs, states = jax.tree.map(
            lambda v: blocks.fold(v, None), (self.x, self.inputs, self.states)
        )
        # Past its end a chain gives no weight to anything, so only gaps need a mask.
        mask = None if self.complete or self.mask is None else blocks.fold(self.mask, False)
        return Example(x, mask, inputs, states, None, self.complete)

    def cleaned(self) -> tuple[Example, Bool[Array, "*sites"]]:
        """Which sites are observed, and the example with one such site's values at the others.

        Emissions then never see padding or a wholly missing frame, and what they do see lies in
        their support, so that discarding its density leaves the gradient finite.
        """
        if self.complete:
            return self, jnp.ones(self.x.shape[:-1], bool) if self.mask is None else self.mask
        observed = ~jnp.isnan(self.x).all(-1)
        observed = observed if self.mask is None else observed & self.mask
        # The first observed site; `argmax` would find it too, but without vectorising.
        first = jnp.where(observed.ravel(), jnp.arange(observed.size), observed.size).min()

        def fill(values: Float[Array, "*sites columns"], kept: Array) -> Array:
            filler = jnp.asarray(as_rows(values)).at[first].get(mode="clip")
            return jnp.where(kept[..., None], values, jnp.where(first < observed.size, filler, 1))

        inputs = self.inputs
        if inputs is not None and self.mask is not None:
            inputs = fill(inputs, self.mask | jnp.isfinite(inputs).all(-1))
        return self._replace(x=fill(self.x, observed), inputs=inputs), observed


class Packed(NamedTuple):
    """A batch with its observations stored as a model's scans read them, if that is by `blocks`.

    Folding them costs as much as a third of an E-step, and so is done once for all iterations:
    XLA cancels the unfolding in `batch` against the model's own folding.
    """

    stored: Example
    blocks: Blocks | None

    @classmethod
    def of(cls, batch: Example, blocks: Blocks | None) -> Packed:
        """Pack a batch that has a mask."""
        if blocks is None:
            return cls(batch, None)
        # Steps that folding adds must stay, or the two would not cancel.
        blocks = dataclasses.replace(blocks, steps=blocks.count * blocks.size)
        inputs, states = jax.tree.map(
            lambda v: pad_axis(v, blocks.steps, 1, None), (batch.inputs, batch.states)
        )
        mask, x = pad_axis(batch.mask, blocks.steps, 1, False), blocks.fold(batch.x, None)
        return cls(batch._replace(x=x, mask=mask, inputs=inputs, states=states), blocks)

    @property
    def batch(self) -> Example:
        """The batch as it was, but for more padding."""
        if self.blocks is None:
            return self.stored
        return self.stored._replace(x=self.blocks.unfold(self.stored.x))
