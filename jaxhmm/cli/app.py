"""The entry point: parsing, and turning a user's mistake into one line."""

import io
import sys
from collections.abc import Sequence

import typer

from .cache import enable_cache
from .output import complain
from .recognition import evaluate, identify, train
from .search import find

app = typer.Typer(
    help="Recognise and find things in pictures with hidden Markov models.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (train, identify, evaluate, find):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return 0, or 1 if anything failed, or 2 if it was called wrongly."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    enable_cache()
    try:
        return int(app(arguments or ["--help"], prog_name="jaxhmm", standalone_mode=False))
    except typer.TyperException as error:
        complain(f"{error.format_message()} See --help.")
        return 2
    except MemoryError:
        complain("Out of memory. Use fewer or smaller pictures.")
    except (OSError, ValueError) as error:
        complain(error)
    return 1
