"""The one door from the pure layers to the host shell.

Methods such as `score` and `from_data` are conveniences that read, check and run. They reach the
code for that through these names, which are imported on first use.
"""

lazy from ..data.single import with_columns
lazy from ..run.methods import call_method, checked_example, sample_model
lazy from ..starts.emissions import fit_to_labels, start_mixture, state_moments
lazy from ..starts.models import start_embedded, start_hmm, start_lattice

__all__ = [
    "call_method",
    "checked_example",
    "fit_to_labels",
    "sample_model",
    "start_embedded",
    "start_hmm",
    "start_lattice",
    "start_mixture",
    "state_moments",
    "with_columns",
]
