#!/usr/bin/env bash
# On a machine with a GPU or TPU and the matching JAX: run the tests there, then the benchmark
# beside dynamax, then the image models on the CPU for comparison. PEERS_PYTHON must name a Python
# 3.14 that has dynamax, pomegranate and the same JAX, built for the device.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import jax; assert jax.default_backend() != "cpu", "JAX sees no accelerator"'
export XLA_PYTHON_CLIENT_PREALLOCATE=false
python -m pytest -q
python -m pytest -q --slow
python -m benchmarks.run sequences calls lattices
JAX_PLATFORMS=cpu python -m benchmarks.run lattices
