"""Time a peer on the request in a file, and write the timings to the same file."""

import importlib
import pickle
import sys
from pathlib import Path

import jax

from ..timing import measure

exchange = Path(sys.argv[1])
request = pickle.loads(exchange.read_bytes())
if request["jax"] != jax.__version__:
    sys.exit(f"The peers have JAX {jax.__version__}, but jaxhmm has {request['jax']}.")
peer = importlib.import_module(f"{__package__}.{request['peer']}")
calls = peer.jobs(request["family"], request["parameters"], request["data"])
timings = {job: measure(calls[job], peer.COMPILES) for job in request["jobs"]}
exchange.write_bytes(pickle.dumps(jax.device_get(timings)))
