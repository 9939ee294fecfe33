"""The page of `nncli inspect --html`: the picture, its data, style and script in one file."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from nncli import limits
from nncli.devices.reference import REFERENCE
from nncli.errors import BadData
from nncli.files import write_atomically
from nncli.graph import Validation
from nncli.model import Model, level_name
from nncli.report.lines import escape
from nncli.report.page.content import card_id, panels
from nncli.report.page.drawing import draw, text
from nncli.report.page.placement import (
    NO_DEVICE,
    partitions_of,
    placements_of,
    problems_by_operation,
)
from nncli.report.wording import counted
from nncli.runtime import Planner

DEVICE_COLOURS = 6  # the style has .device0 and up


def require_drawable(model: Model, fix: str) -> None:
    edges = sum(len(graph.inputs + graph.outputs) for graph in model.graphs)
    for count, what in ((model.operation_count, "operations"), (edges, "inputs and outputs")):
        if count > limits.DRAWN_OPERATIONS:
            raise BadData(
                f"the model has {count:,} {what}; a page holds {limits.DRAWN_OPERATIONS:,}",
                fix,
            )


def write_page(path: Path, title: str, validation: Validation, planner: Planner | None) -> None:
    """`planner` is None for an invalid model."""
    partitions = partitions_of(planner) if planner else []
    placed = (
        placements_of(planner, partitions)
        if planner
        else problems_by_operation(validation.problems)
    )
    drawn = panels(validation, placed)
    cards = [card for panel in drawn for card in panel.cards]
    shares = Counter(card.device for card in cards if card.device)
    colours = _colours(planner.drivers if planner else ())
    data = {
        "graphs": [
            {"id": panel.id, "title": panel.title, "callers": panel.callers} for panel in drawn
        ],
        "partitions": [
            {"device": device, "cards": [card_id(graph, "op", index) for graph, index in members]}
            for device, members in partitions
        ],
        "cards": [vars(card) for card in cards],
        "devices": [
            {"name": name, "colour": colours[name], "operations": count}
            for name, count in shares.most_common()
        ],
        "problems": list(map(str, validation.problems)),
    }
    script = asset("page.js")
    page = Template(asset("page.html")).substitute(
        title=text(title),
        subtitle=_subtitle(validation, planner),
        style=asset("theme.css") + asset("page.css"),
        picture="\n".join(draw(drawn, colours)),
        # Without "<", nothing in it can end its <script> element.
        data=json.dumps(_plain(data), separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with write_atomically(path) as file:
        file.write(page.encode())


def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _colours(devices: Iterable[str]) -> dict[str, str]:
    others = (name for name in devices if name != REFERENCE)
    numbered = {name: f"device{n % DEVICE_COLOURS}" for n, name in enumerate(others)}
    return numbered | {REFERENCE: "reference", NO_DEVICE: "nowhere"}


def _subtitle(validation: Validation, planner: Planner | None) -> str:
    operations = counted(validation.model.operation_count, "operation")
    if planner is None or validation.feature_level is None:
        return f"{operations}; not valid NNAPI"
    partitions = counted(sum(len(plan.steps) for plan in planner.plan().family()), "partition")
    subtitle = f"{operations} in {partitions}, {level_name(validation.feature_level)}"
    if validation.model.main.has_open_inputs:
        subtitle += "; an input's shape is unknown, so --input-shape may change the plan"
    return subtitle


def _plain(data: Any) -> Any:
    """Converts data for JSON, and escapes control characters as the terminal does."""
    if isinstance(data, str):
        return escape(data)
    if hasattr(data, "_asdict"):
        data = data._asdict()
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    return list(map(_plain, data)) if isinstance(data, list) else data
