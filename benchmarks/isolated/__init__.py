"""Peers that cannot share jaxhmm's environment, each timed in a process of its own.

dynamax has no build for Python 3.15, and pomegranate needs an older NumPy. They use the Python of
this folder's `.python-version` and the same JAX. Their environment is made in `.venv` here on first
use, unless `PEERS_PYTHON` names an interpreter that has them.
"""

import functools
import os
import pickle
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax

from ..timing import Timing

FOLDER = Path(__file__).parent


@functools.cache
def _interpreter() -> str:
    if chosen := os.environ.get("PEERS_PYTHON"):
        return chosen
    python = FOLDER / ".venv" / "bin" / "python"
    if not python.exists():
        version = (FOLDER / ".python-version").read_text().strip()
        subprocess.run([f"python{version}", "-m", "venv", ".venv"], cwd=FOLDER, check=True)
    # dynamax needs SciPy, and does not declare it.
    wanted = ["dynamax", "pomegranate", "scipy", f"jax=={jax.__version__}"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
    return str(python)


def time_peer(peer: str, model: Any, data: Any, *jobs: str) -> dict[str, Timing]:
    """The timing of some of a peer's `jobs`, from the parameters of a jaxhmm model."""
    request = {
        "peer": peer,
        "jax": jax.__version__,
        "family": type(model.emission).__name__,
        "parameters": jax.device_get(vars(model.emission) | vars(model.chain)),
        "data": data,
        "jobs": jobs,
    }
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "exchange.pickle"
        exchange.write_bytes(pickle.dumps(request))
        command = [_interpreter(), "-W", "ignore", "-m", __name__, exchange]
        subprocess.run(command, cwd=FOLDER.parents[1], check=True)
        return pickle.loads(exchange.read_bytes())
