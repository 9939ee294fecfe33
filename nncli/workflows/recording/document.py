"""The text of a recorded profile."""

import json
import re
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from nncli.checking.fuzzing.recipe import Kind
from nncli.devices import Cost, Performance
from nncli.devices.driver import UnstatedPerformance
from nncli.devices.profiles.profile import EVERY_OPERATION
from nncli.devices.profiles.restrictions import Restrictions
from nncli.model import OperandType
from nncli.workflows.recording.measuring import Measure, Measures, unlimited

Table = dict[str, Any]
WIDTH = 100
HEADER = (
    "# Recorded by `nncli devices --record`, from the device's answers about sample operations."
)


def operations_table(
    kinds: Collection[Kind], taken: Collection[Kind], control_flow: Collection[str]
) -> Table:
    possible, listed = defaultdict(set), defaultdict(set)
    for kind in kinds:
        possible[kind.main_type].add(kind.operation)
    for kind in taken:
        listed[kind.main_type].add(kind.operation)
    # "all" includes IF and WHILE, which may be listed under any type.
    lacking = possible[None] - set(control_flow)
    table: Table = {}
    for type, names in listed.items():
        is_complete = names == possible[type] and len(names) > 8 and not lacking
        more = () if table else control_flow
        table[str(type)] = EVERY_OPERATION if is_complete else sorted({*names, *more})
    return table


def limits_tables(measures: Mapping[str, Measures]) -> dict[str, Table]:
    """Gives each key the general value that leaves the fewest exceptions."""
    order = [each.name for each in fields(Restrictions)]
    keys = dict.fromkeys([*order, *(key for found in measures.values() for key in found)])
    tables: dict[str, Table] = {"limits": {}} | {f"limits.{name}": {} for name in sorted(measures)}
    for key in keys:
        measured = {name: found[key] for name, found in measures.items() if key in found}
        general = _general(key, list(measured.values()))
        if general != unlimited(key):
            tables["limits"][key] = general
        for name, found in measured.items():
            if not found.fits(general):
                tables[f"limits.{name}"][key] = found.value
    return {name: table for name, table in tables.items() if table}


def _general(key: str, measured: Sequence[Measure]) -> Any:
    if key == "refused_types":
        return unlimited(key)
    values = [unlimited(key), *(found.value for found in measured)]
    return max(values, key=lambda value: sum(found.fits(value) for found in measured))


def cost_tables(performance: Performance) -> dict[str, Table]:
    if isinstance(performance, UnstatedPerformance):
        return {}
    default = performance.default
    by_type = {str(type): performance.by_type.get(type, default) for type in OperandType}
    del by_type["SUBGRAPH"]  # which only IF and WHILE read
    costs = by_type | {
        "IF": performance.if_cost or default,
        "WHILE": performance.while_cost or default,
    }
    ((usual, _),) = Counter(costs.values()).most_common(1)
    special = {key: cost for key, cost in costs.items() if cost != usual}
    if performance.relaxed and performance.relaxed != by_type["TENSOR_FLOAT32"]:
        special["relaxed"] = performance.relaxed
    return {"cost": _cost(usual)} | {f"cost.{key}": _cost(cost) for key, cost in special.items()}


def _cost(cost: Cost) -> Table:
    """A driver may state 0 or infinity, which a profile cannot."""
    least, most = sys.float_info.min, sys.float_info.max / 2
    return {key: max(least, min(float(f"{n:.7g}"), most)) for key, n in cost._asdict().items()}


def as_toml(device: Table, tables: Mapping[str, Table]) -> str:
    lines = [HEADER, *_entries(device)]
    for name, table in tables.items():
        lines += ["", f"[{name}]", *_entries(table)]
    return "\n".join(lines) + "\n"


def _entries(table: Table) -> Iterator[str]:
    for key, value in table.items():
        name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _literal(key)
        line = f"{name} = {_literal(value)}"
        if len(line) <= WIDTH or not isinstance(value, list):
            yield line
            continue
        rows = [f"{_literal(item)}," for item in value]
        if not isinstance(value[0], list):
            rows = textwrap.wrap(" ".join(rows), WIDTH - 4, break_long_words=False)
        yield from (f"{name} = [", *(f"    {row}" for row in rows), "]")


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, str):
        return json.dumps("".join(c if c.isprintable() else " " for c in value), ensure_ascii=False)
    return str(value).lower()
