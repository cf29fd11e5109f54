"""What the command prints: results on stdout, everything else on stderr."""

import json
import sys
import unicodedata
from typing import Annotated, Any

import typer

type Row = dict[str, Any]
AsJSON = Annotated[bool, typer.Option("--json", help="Print a JSON list of objects.")]


def note(message: str) -> None:
    """Report progress."""
    print(_printable(message), file=sys.stderr, flush=True)


def complain(problem: BaseException | str) -> None:
    """Report a problem in one line."""
    if isinstance(problem, OSError) and problem.filename is not None:
        problem = f"{problem.filename}: {problem.strerror}."
    note("jaxhmm: " + " ".join(line.strip() for line in str(problem).splitlines()))


def show(rows: list[Row], as_json: bool) -> None:
    """Print results as JSON, or as a table with a column for each key."""
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        columns = [_column(name, [row[name] for row in rows]) for name in rows[0]]
        for line in zip(*columns, strict=True):
            print("  ".join(line).rstrip())


def _column(name: str, values: list[Any]) -> list[str]:
    cells = [name, *map(_cell, values)]
    widest = max(map(_width, cells))
    if type(values[0]) in (int, float):
        return [cell.rjust(widest) for cell in cells]
    return [cell + " " * (widest - _width(cell)) for cell in cells]


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else _printable(str(value))


def _printable(text: str) -> str:
    """Names come from the user's files: line breaks and terminal codes in them are spelt out."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )


def _width(text: str) -> int:
    """Accents take no column of a terminal, and East Asian letters take two."""
    letters = (letter for letter in text if not unicodedata.combining(letter))
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in letters)
