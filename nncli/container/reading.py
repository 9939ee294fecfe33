"""Building a model from the plain maps and lists of a .nnm file, and checking all of them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from types import NoneType
from typing import Any, TypeVar

from nncli import limits
from nncli.container.originals import with_original
from nncli.container.records import Fields, Record, items_of, read_each, within
from nncli.container.versions import current_type, lowest_version
from nncli.container.writing import PREFIX_SHIFT, STATE_ENTRY
from nncli.errors import BadData
from nncli.model import (
    Attachment,
    ChannelQuantization,
    ExtensionCode,
    Graph,
    Lifetime,
    Model,
    Operand,
    OperandType,
    Operation,
    Source,
)
from nncli.model.source import Deferred
from nncli.ops import standard_operation

T = TypeVar("T")


MODEL = Record({"graphs": list}, extensions=list, relaxed=bool, source=dict)
SOURCE = Record(
    {},
    format=str,
    description=str,
    signature=str,
    named_by_signature=bool,
    sizes_folded=bool,
    metadata=list,
    files=list,
    interface=str,
)
ATTACHMENT = Record({"name": str, "content": bytes})
EXTENSION = Record({"name": str, "prefix": int})
GRAPH = Record({"operands": list, "operations": list, "inputs": list, "outputs": list}, name=str)
OPERATION = Record(
    {"type": int, "inputs": list, "outputs": list},
    name=str,
    label=str,
    reason=str,
    source_node=int,
    source_outputs=list,
)
CHANNELS = Record({"axis": int, "scales": list})
OPERAND = Record(
    {"type": int, "shape": (list, NoneType), "lifetime": int},
    name=str,
    scale=(float, int),
    zero_point=int,
    rank0=bool,
    alias=str,
    dynamic_axes=list,
    extent_names=list,
    channels=dict,
    extension_params=bytes,
    subgraph=int,
    value=bytes,
    blob=int,
)


def model_from(description: Any, blobs: Sequence[bytes | memoryview], version: int) -> Model:
    fields = MODEL.check(description)
    table = read_each("extension", fields.get("extensions", []), EXTENSION.check)
    extensions = tuple((entry["name"], entry["prefix"]) for entry in table)
    for column in zip(*extensions, strict=True):  # a repeat would make type codes ambiguous
        [(entry, uses)] = Counter(column).most_common(1)
        if uses > 1:
            raise BadData(f"the extension table lists {entry} {uses} times, but must list it once")
    graphs = read_each("graph", fields["graphs"], GRAPH.check)
    if not graphs:
        raise BadData("the model has no main graph")
    if (count := sum(len(graph["operands"]) for graph in graphs)) > limits.OPERANDS:
        raise BadData(f"the model has {count:,} operands; the limit is {limits.OPERANDS:,}")

    with within("source"):
        source = _source(fields.get("source", {}))
    entries = {entry.name: entry.content for entry in source.metadata}
    if STATE_ENTRY in entries:
        source = replace(source, state=Deferred(partial(bytes, entries.pop(STATE_ENTRY))))
    reader = _Reader(extensions, blobs, entries, version)
    for number in _children_first(graphs):
        with within(f"graph {number}"):
            reader.graphs[number] = reader.graph(number, graphs[number])
    if reader.unused_blobs:
        raise BadData(f"no operand refers to blob {min(reader.unused_blobs)}")
    main, *subgraphs = (reader.graphs[number] for number in range(len(graphs)))
    source = replace(source, metadata=tuple(e for e in source.metadata if e.name in entries))
    model = Model(main, tuple(subgraphs), extensions, fields.get("relaxed", False), source)
    if version < (needed := lowest_version(model, description)):
        raise BadData(
            f"the file has format version {version}, but keys or codes of version {needed}"
        )
    return model


def _source(record: Fields) -> Source:
    fields = SOURCE.check(record)
    for key in ("metadata", "files"):
        entries = read_each(key, fields.get(key, []), ATTACHMENT.check)
        fields[key] = tuple(Attachment(**entry) for entry in entries)
    return Source(**fields)


def _children_first(graphs: list[Fields]) -> list[int]:
    def children(graph: Fields) -> list[int]:
        numbers = (o.get("subgraph") for o in graph["operands"] if isinstance(o, dict))
        return [n for n in numbers if type(n) is int and 0 < n < len(graphs)]

    try:
        return list(TopologicalSorter(dict(enumerate(map(children, graphs)))).static_order())
    except CycleError as error:
        cycle = " → ".join(map(str, error.args[1][::-1][:10]))
        raise BadData(f"subgraphs refer to each other in a cycle: {cycle}") from None


class _Reader:
    def __init__(
        self,
        extensions: Sequence[tuple[str, int]],
        blobs: Sequence[bytes | memoryview],
        entries: dict[str, bytes],
        version: int,
    ) -> None:
        self._version = version
        self._entries = entries  # of the source's metadata
        self.graphs: dict[int, Graph] = {}
        self._extensions = {prefix: name for name, prefix in extensions}
        self.unused_blobs = dict(enumerate(blobs))
        self._types = {type.value: type for type in OperandType}
        self._lifetimes = {lifetime.value: lifetime for lifetime in Lifetime}

    def graph(self, number: int, fields: Fields) -> Graph:
        operands = read_each("operand", fields["operands"], self._operand)
        operations = read_each("operation", fields["operations"], self._operation)
        if self._entries:
            operations = [
                with_original(o, number, i, self._entries) for i, o in enumerate(operations)
            ]
        return Graph(
            tuple(operands),
            tuple(operations),
            items_of("inputs", fields["inputs"], int),
            items_of("outputs", fields["outputs"], int),
            fields.get("name", ""),
        )

    def _type(self, code: int, standard: Callable[[int], T | None]) -> T | ExtensionCode:
        prefix, own_code = divmod(code, 1 << PREFIX_SHIFT)
        if prefix <= 0:
            if (found := standard(code)) is None:
                raise BadData(f"there is no type {code}")
            return found
        if prefix not in self._extensions:
            raise BadData(f"type {code} has prefix {prefix}, which the extension table lacks")
        return ExtensionCode(self._extensions[prefix], own_code)

    def _operation(self, record: Any) -> Operation:
        fields = OPERATION.check(record)
        fields["type"] = self._type(fields["type"], _operation_name)
        for key in ("inputs", "outputs"):
            fields[key] = items_of(key, fields[key], int)
        if "source_outputs" in fields:
            positions = fields["source_outputs"]
            fields["source_outputs"] = items_of("source_outputs", positions, int, NoneType)
        return Operation(**fields)

    def _operand(self, record: Any) -> Operand:
        fields = OPERAND.check(record)
        fields["type"] = current_type(self._type(fields["type"], self._types.get), self._version)
        fields["lifetime"] = _look_up("lifetime", fields["lifetime"], self._lifetimes)
        if fields["shape"] is not None:
            fields["shape"] = items_of("shape", fields["shape"], int, NoneType)
        if "dynamic_axes" in fields:
            fields["dynamic_axes"] = items_of("dynamic_axes", fields["dynamic_axes"], int)
        if names := items_of("extent_names", fields.pop("extent_names", []), str):
            if len(names) != len(fields["shape"] or ()):
                raise BadData("extent_names must have one name for each extent of shape")
            fields["extent_names"] = names
        if "channels" in fields:
            channels = CHANNELS.check(fields["channels"])
            scales = items_of("scales", channels["scales"], float, int)
            fields["channels"] = ChannelQuantization(channels["axis"], scales)
        if "subgraph" in fields:
            if fields["subgraph"] == 0:
                raise BadData("subgraph is 0, but nothing may refer to the main graph")
            fields["subgraph"] = _look_up("subgraph", fields["subgraph"], self.graphs)
        data = fields.pop("value", None)
        if "blob" in fields:
            if data is not None:
                raise BadData("has both a value and a blob")
            # Sharing a blob would let a small file describe a model of any size.
            number = fields.pop("blob")
            data = _look_up("unused blob", number, self.unused_blobs)
            del self.unused_blobs[number]
        return Operand(**fields, data=data)


def _operation_name(code: int) -> str | None:
    declaration = standard_operation(code)
    return declaration.name if declaration else None


def _look_up(what: str, number: int, known: Mapping[int, T]) -> T:
    if number not in known:
        raise BadData(f"there is no {what} {number}")
    return known[number]
