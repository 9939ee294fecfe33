"""From a model to JSON with one operand or operation a line."""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from nncli.container.packing import pack
from nncli.container.records import Fields
from nncli.container.versions import lowest_version
from nncli.container.writing import describe
from nncli.convert.json_form import constants
from nncli.convert.json_form.conventions import (
    FLOAT32,
    FORMAT,
    edge_lifetimes,
    is_scalar,
    require_size,
    usual_lifetime,
)
from nncli.graph.operand_rules import check_operand
from nncli.model import Graph, Model, Operand, OperandType

SPELT_ELEMENTS = 1024  # a larger constant is written in base64


def write(model: Model, file: BinaryIO) -> None:
    size = 0
    for line in _lines(model):
        size += file.write(f"{line}\n".encode())
        require_size(size)


def _references(names: Sequence[str]) -> list[str | int]:
    """How to refer to each item: by name where that is its own, and otherwise by index."""
    uses = Counter(names)
    return [name if name and uses[name] == 1 else index for index, name in enumerate(names)]


def _dumps(value: object) -> str:
    """Text in any script stays readable, but nothing that a terminal would act on."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    return text if text.isprintable() else json.dumps(value)


def _lines(model: Model) -> Iterator[str]:
    description, _ = describe(model)
    pack(description)
    yield "{"
    yield f'  "format": "{FORMAT}",'
    yield f'  "version": {lowest_version(model, description)},'
    yield from (f'  "{key}": {_dumps(description[key])},' for key in ("relaxed", "extensions"))
    if "source" in description:
        yield f'  "source": {_dumps(_spell_source(description["source"]))},'
    yield '  "graphs": ['
    graph_names = _references([graph.name for graph in model.graphs])
    for graph, fields in zip(model.graphs, description["graphs"], strict=True):
        yield "    {"
        yield from (f"      {line}" for line in _graph_lines(graph, fields, graph_names))
        yield "    }" + "," * (graph is not model.graphs[-1])
    yield "  ]"
    yield "}"


def _spell_source(source: Fields) -> Fields:
    def attachment(entry: Fields) -> Fields:
        return {"name": entry["name"], "base64": base64.b64encode(entry["content"]).decode()}

    lists = source.keys() & {"metadata", "files"}
    return source | {key: list(map(attachment, source[key])) for key in lists}


def _graph_lines(graph: Graph, fields: Fields, graph_names: list[str | int]) -> Iterator[str]:
    names = dict(enumerate(_references([operand.name for operand in graph.operands])))
    edges = edge_lifetimes(fields)

    def ends(record: Fields) -> Fields:
        return {key: [names.get(i, i) for i in record[key]] for key in ("inputs", "outputs")}

    def operands() -> Iterator[Fields]:
        for index, record in enumerate(fields["operands"]):
            spelt = _spell_operand(graph.operands[index], record)
            if record["lifetime"] == usual_lifetime(index, edges, record):
                del spelt["lifetime"]
            if "subgraph" in record:
                spelt["subgraph"] = graph_names[record["subgraph"]]
            yield {"index" if names[index] == index else "name": names[index]} | spelt

    if graph.name:
        yield f'"name": {_dumps(graph.name)},'
    yield from (f'"{key}": {_dumps(items)},' for key, items in ends(fields).items())
    yield '"operands": ['
    yield from _rows(operands(), len(graph.operands))
    yield "],"
    yield '"operations": ['
    pairs = zip(graph.operations, fields["operations"], strict=True)
    operations = (record | {"type": str(o.type)} | ends(record) for o, record in pairs)
    yield from _rows(operations, len(graph.operations))
    yield "]"


def _rows(records: Iterator[Fields], total: int) -> Iterator[str]:
    return (f"  {_dumps(record)}{',' * (n < total)}" for n, record in enumerate(records, 1))


def _spell_operand(operand: Operand, record: Fields) -> Fields:
    spelt = record | {"type": str(operand.type), "lifetime": operand.lifetime.name}
    if is_scalar(operand.type) and operand.shape == ():
        del spelt["shape"]
    if "scale" in record:
        spelt["scale"] = constants.spell(np.array(operand.scale, FLOAT32))
    if operand.channels is not None:
        scales = constants.spell(np.array(operand.channels.scales, FLOAT32))
        spelt["channels"] = {"axis": operand.channels.axis, "scales": scales}
    if operand.extension_params is not None:
        spelt["extension_params"] = operand.extension_params.hex()
    if operand.data is not None:
        del spelt["blob" if "blob" in record else "value"]
        if _can_be_spelt(operand):
            spelt["value"] = constants.spell(operand.value())
        else:
            spelt["base64"] = base64.b64encode(operand.data).decode()
    return spelt


def _can_be_spelt(operand: Operand) -> bool:
    if not isinstance(operand.type, OperandType) or check_operand(operand):
        return False
    value = operand.value()
    return value.size <= SPELT_ELEMENTS and value.tobytes() == operand.data  # a true byte may be 2
