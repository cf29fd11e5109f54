"""Check results against the peers, time everything, and optionally refresh docs/benchmarks.md.

    python -m benchmarks.run [PART...] [--seed N] [--write]

Run it from the repository's root on an idle machine. It uses JAX's default device.
"""

import argparse
import logging
import re
import warnings
from pathlib import Path

import jax

from . import calls, cold, families, lattices, sequences, workloads

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def race_sequences(seed: int, write: bool) -> str:
    """The fixed grid, the other families and topologies, and shapes drawn at random."""
    results = {}
    for workload in [*workloads.GRID, *workloads.VARIED, *workloads.at_random(4, seed)]:
        results[workload] = timings = sequences.race(workload)
        print(
            workload,
            *(f"{job} {sequences.speedup(t):.1f}x" for job, t in timings.items()),
            flush=True,
        )
    if write:
        sequences.chart(results, PAGE.with_suffix(".png"))
    return sequences.report(results)


def main() -> None:
    parts = {
        "sequences": lambda: race_sequences(options.seed, options.write),
        "families": families.report,
        "calls": calls.other_calls,
        "lattices": lattices.report,
        "first": cold.first_fits,
        "growth": calls.growth,
        "largest": cold.largest,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; all by default"
    )
    parser.add_argument("--seed", type=int, default=1, help="for the random shapes")
    parser.add_argument(
        "--write", action="store_true", help="put the tables and the chart in the docs"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part called {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for name in options.parts or parts:
        text = parts[name]()
        if options.write:
            block = f"<!-- {name} -->\n{text}\n<!-- end -->"
            PAGE.write_text(
                re.sub(rf"<!-- {name} -->.*?<!-- end -->", block, PAGE.read_text(), flags=re.S)
            )


if __name__ == "__main__":
    main()
