"""Find regimes in a series: choose their number, date them, and look ahead.

    python examples/regimes.py

The series is simulated daily returns with calm, choppy and crashing spells.
"""

import jax
import numpy as np

import jaxhmm as jh

truth = jh.HMM(
    jh.MarkovChain([1, 0, 0], [[0.98, 0.02, 0], [0.03, 0.94, 0.03], [0, 0.08, 0.92]]),
    jh.Gaussian([0.08, 0, -0.6], np.array([0.5, 1.3, 3.5]) ** 2),
)
regimes, returns = truth.sample(jax.random.key(0), 2000)

fits = {count: jh.fit(jh.HMM.from_data(returns, count), returns).model for count in (2, 3, 4)}
criteria = {count: jh.bic(model, returns) for count, model in fits.items()}
print("BIC:", ", ".join(f"{count} states {value:.0f}" for count, value in criteria.items()))

model = fits[min(criteria, key=criteria.get)]
model = model.reorder(np.argsort(model.emission.covariances[:, 0]))  # Calmest first.
np.set_printoptions(precision=2, suppress=True)
print("Volatility of each regime:", np.sqrt(model.emission.covariances[:, 0]))
print("Long-run share of days:   ", model.chain.stationary())
print(f"Days dated correctly:      {np.mean(model.decode(returns) == regimes):.0%}")
print("Today:                    ", model.filter(returns)[-1])
print("In 20 days:               ", model.forecast(returns, 20).states[-1])
