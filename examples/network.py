"""Train a feature network through the HMMs' scores, with a discriminative loss.

    python examples/network.py

Each of scikit-learn's digits is read as a sequence of eight rows. A network turns each row into
features, one HMM a digit scores them, and cross-entropy trains the network and the HMMs together.
"""

import equinox as eqx
import jax
import numpy as np
import optax
from sklearn.datasets import load_digits

import jaxhmm as jh

digits = load_digits()
rows, labels = (digits.images / 16).astype(np.float32), digits.target
rng = np.random.default_rng(0)
train, test = np.split(rng.permutation(len(rows)), [1200])

chain = jh.MarkovChain.left_to_right(5)
models = jh.stack(
    [jh.HMM(chain, jh.Gaussian(0.3 * rng.normal(size=(5, 6)), np.ones((5, 6)))) for _ in range(10)]
)
free, rebuild = jh.unconstrain(models)
network = eqx.nn.MLP(8, 6, width_size=32, depth=1, key=jax.random.key(0))
weights, structure = eqx.partition(network, eqx.is_array)
optimiser = optax.adam(0.02)


@jax.jit
def scores(params: tuple, rows: jax.Array) -> jax.Array:
    """Each sequence's log-likelihood under each digit's model."""
    weights, free = params
    features = jax.vmap(jax.vmap(eqx.combine(weights, structure)))(rows)
    return jh.score_all(rebuild(free), features)


@jax.jit
def step(params: tuple, state: optax.OptState, rows: jax.Array, labels: jax.Array) -> tuple:
    def loss(params: tuple) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(scores(params, rows), labels).mean()

    updates, state = optimiser.update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, updates), state


params = weights, free
state = optimiser.init(params)
for iteration in range(301):
    if iteration % 100 == 0:
        right = np.mean(np.argmax(scores(params, rows[test]), 1) == labels[test])
        print(f"After {iteration} steps: {right:.1%} of unseen digits")
    batch = rng.choice(train, 128)
    params, state = step(params, state, rows[batch], labels[batch])
