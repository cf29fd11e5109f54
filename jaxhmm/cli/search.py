"""The command `find`, which returns its exit status."""

import dataclasses
import io
import math
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from PIL import Image

import jaxhmm as jh

from .output import AsJSON, Row, note, show
from .pictures import attempt_each, check_output, load_as
lazy from ..files.atomic import atomic_file
lazy from ..images.drawing import draw_boxes


def find(
    example: Annotated[
        str, typer.Argument(metavar="EXAMPLE", help="A crop of the thing, or a detector's .npz.")
    ],
    scenes: Annotated[list[str], typer.Argument(metavar="SCENE", help="Where to look.")],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the scene with the places marked. Several scenes are numbered.",
        ),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The most places in a scene; by default 5."),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="SCORE", help="List all places that score this; a copy scores about 1."
        ),
    ] = None,
    scales: Annotated[
        list[float] | None,
        typer.Option(
            "--scale",
            metavar="FACTOR",
            help="Its size in the scene over the example's; may be repeated. By default 0.5 to 2.",
        ),
    ] = None,
    mirror: Annotated[bool, typer.Option("--mirror", help="Try the mirror image too.")] = False,
    as_json: AsJSON = False,
) -> int:
    """Find an example in larger pictures."""
    if not all(0 < scale < math.inf for scale in scales or []):
        raise ValueError(f"--scale must be a positive number, but got {scales}.")
    outputs = {} if output is None else _plan_outputs(output, example, scenes)
    is_saved = example.lower().endswith(".npz")
    detector = load_as(jh.Detector, example) if is_saved else jh.fit_detector([example])

    def search(scene: str) -> list[Row]:
        pixels = jh.read_image(scene)
        found = detector.find(pixels, top, threshold=threshold, scales=scales, mirror=mirror)
        if outputs:
            _save_marked(outputs[scene], pixels, found)
        note(f"Searched {scene}" + (f" and wrote {outputs[scene]}" if outputs else ""))
        return [{"file": scene, **dataclasses.asdict(detection)} for detection in found]

    results = attempt_each(search, scenes)
    show([row for rows in results.values() for row in rows], as_json)
    return len(results) < len(set(scenes))


def _plan_outputs(output: str, example: str, scenes: list[str]) -> dict[str, str]:
    """Where each scene's marked copy goes: `marked.png`, or `marked-1.png` and so on."""
    _picture_format(output)
    path = Path(output)
    outputs = {
        scene: str(path.with_stem(f"{path.stem}-{number}")) if len(scenes) > 1 else output
        for number, scene in enumerate(scenes, 1)
    }
    for planned in outputs.values():
        check_output(planned, [example, *scenes])
    return outputs


def _picture_format(path: str) -> str:
    try:
        kind = Image.registered_extensions()[Path(path).suffix.lower()]
        Image.new("RGB", (1, 1)).save(io.BytesIO(), kind)
    except KeyError, OSError, ValueError:
        raise ValueError(f"{path} must end in a picture format, such as .png or .jpg.") from None
    return kind


def _save_marked(path: str, pixels: Any, detections: list[jh.Detection]) -> None:
    with atomic_file(path) as file:
        draw_boxes(pixels, detections).save(file, _picture_format(path))
