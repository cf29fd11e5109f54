"""Write reference.md from the public names' docstrings: `python docs/make_reference.py`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxhmm as jh
from jaxhmm.adapters import sklearn
from jaxhmm.tasks import search

PAGE = Path(__file__).with_name("reference.md")
# Each name goes under the first heading that has the start of its module's name.
SECTIONS = {
    "Models": ("models",),
    "Chains": ("chain", "kernels"),
    "Emissions": ("emissions",),
    "Training": (
        "training",
        "core.priors",
        "run.fitting",
        "run.stepwise",
        "run.stream",
        "run.descent",
    ),
    "Pictures": ("images",),
    "Recognition": ("tasks.recognition",),
    "Search": ("tasks.search",),
    "Files": ("files",),
    "Plots": ("plot",),
    "Adapters": ("adapters",),
    "Data sets, stacks and model selection": ("",),
}
# Methods with these parameters are for trainers to call, and are listed only on the base classes.
PROTOCOL = re.compile(r"\b(example|batch|regulariser|statistics)\b")


def public_names() -> dict[str, Any]:
    """Each public class and function, under the name by which it is reached."""
    names: dict[str, Any] = {}
    for module in (jh, jh.plot, search, sklearn):
        for name in sorted(module.__all__, key=str.lower):
            thing = getattr(module, name)
            if not inspect.ismodule(thing) and thing not in names.values():
                names[f"{module.__name__}.{name}".removeprefix("jaxhmm.")] = thing
    return names


def signature(function: Any) -> str:
    """The parameters with their defaults, and without annotations."""
    parameters = [
        parameter.replace(
            annotation=parameter.empty,
            default=... if " at 0x" in repr(parameter.default) else parameter.default,
        )
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    text = str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")
    return re.sub(r"<class '[\w.]*?(\w+)'>", r"\1", text)


def markdown(docstring: str) -> str:
    """Turn the `Args:` and `Attributes:` sections into lists."""

    def section(match: re.Match[str]) -> str:
        items = re.sub(r"^    (\S+): ", r"- `\1`: ", match[2], flags=re.M)
        return f"{match[1]}:\n\n" + re.sub(r"^ +", "  ", items, flags=re.M)

    text = inspect.cleandoc(docstring)
    return re.sub(r"^(Args|Attributes):\n((?:    .*\n?)+)", section, text, flags=re.M)


def members(kind: type, listed: list[Any]) -> Iterator[str]:
    """Documented methods and properties, but for those of a base class that has its own entry."""
    covered = {base for other in kind.__mro__[1:] if other in listed for base in other.__mro__}
    own = [base for base in kind.__mro__ if base not in covered and "jaxhmm" in base.__module__]
    for name in dict.fromkeys(name for base in own for name in vars(base) if name[0] != "_"):
        member = getattr(kind, name, None)
        if isinstance(member, property):
            call = ""
        elif inspect.isroutine(member) and member.__module__.startswith("jaxhmm"):
            call = signature(member)
        else:
            continue
        if member.__doc__ and (inspect.isabstract(kind) or not PROTOCOL.search(call)):
            yield f"**`.{name}{call}`**: {markdown(member.__doc__)}"


def entry(name: str, thing: Any, listed: list[Any]) -> list[str]:
    """The paragraphs for one class or function."""
    is_class = inspect.isclass(thing)
    paragraphs = [f"### {name}"]
    if not inspect.isabstract(thing):
        call = signature(thing.__init__ if is_class else thing)
        paragraphs.append(f"`{thing.__name__}{call}`")
    paragraphs.append(markdown(thing.__doc__))
    if is_class:
        if bases := [base.__name__ for base in thing.__mro__[1:] if base in listed]:
            paragraphs.append(f"It has the methods of [{bases[0]}](#{bases[0].lower()}).")
        paragraphs += members(thing, listed)
    return paragraphs


def render() -> str:
    """The whole page."""
    names = public_names()
    listed, table, body = [*names.values()], ["| topic | names |", "|---|---|"], []
    for heading, places in SECTIONS.items():
        starts = tuple(f"jaxhmm.{place}" for place in places)
        own = {name: thing for name, thing in names.items() if thing.__module__.startswith(starts)}
        names = {name: thing for name, thing in names.items() if name not in own}
        links = (f"[{name.split('.')[-1]}](#{name.replace('.', '').lower()})" for name in own)
        table.append(f"| {heading} | {', '.join(links)} |")
        body.append(f"## {heading}")
        for name, thing in own.items():
            body += entry(name, thing, listed)
    head = (
        "Every name is reached from `jaxhmm`. `python docs/make_reference.py` writes this page "
        "from the docstrings."
    )
    return "\n\n".join(["# Reference", head, "\n".join(table), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
