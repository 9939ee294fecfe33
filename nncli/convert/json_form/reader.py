"""From JSON to the description that a .nnm file holds."""

import base64
from collections import Counter
from collections.abc import Mapping
from itertools import count
from types import NoneType
from typing import Any

from nncli.container.packing import pack
from nncli.container.reading import EXTENSION, GRAPH, SOURCE, model_from
from nncli.container.records import Fields, Record, read_each, require_kind, within
from nncli.container.versions import VERSION
from nncli.container.writing import PREFIX_SHIFT
from nncli.convert.json_form import constants
from nncli.convert.json_form.conventions import (
    FLOAT32,
    FORMAT,
    edge_lifetimes,
    is_scalar,
    require_size,
    usual_lifetime,
)
from nncli.convert.options import ImportOptions
from nncli.errors import BadData, suggest
from nncli.json_parsing import parse_json
from nncli.model import CONSTANT_COPY_BYTES, Lifetime, Model, OperandType, format_shape
from nncli.ops import standard_operations

DOCUMENT = Record(
    {"format": str, "version": int, "graphs": list}, extensions=list, relaxed=bool, source=dict
)
ATTACHMENT = Record({"name": str, "base64": str})


def read(content: memoryview, options: ImportOptions) -> Model:
    require_size(len(content))
    return from_document(parse_json(content))


def from_document(document: Any) -> Model:
    """The model that parsed JSON describes."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise BadData(f'not a model in JSON: it lacks "format": "{FORMAT}"')
    if type(version := document.get("version")) is int and not 1 <= version <= VERSION:
        age = "newer than" if version > VERSION else "not"
        raise BadData(f"the file has format version {version}, {age} this nncli's {VERSION}")
    reader = _Reader(DOCUMENT.check(document))
    description = reader.description()
    pack(description)  # JSON has numbers and strings that a .nnm file could not hold
    return model_from(description, reader.blobs, document["version"])


def _named(what: str, name: Any, known: Mapping[str, int]) -> int:
    require_kind(what, name, (str,))
    if name not in known:
        raise BadData(f'there is no {what} "{name:.60}"', suggest(name, known))
    return known[name]


class _Names:
    """Resolves references to the operands of a graph, or to the graphs of a model."""

    def __init__(self, what: str, records: list[Any]) -> None:
        given = [record.get("name") if isinstance(record, dict) else None for record in records]
        names = [name if isinstance(name, str) else "" for name in given]
        self._what = what
        self._uses = Counter(names)
        self._indexes = {name: index for index, name in enumerate(names) if name}

    def index(self, reference: Any) -> int:
        if type(reference) is int:
            return reference
        index = _named(self._what, reference, self._indexes)
        if (uses := self._uses[reference]) > 1:
            raise BadData(f'{uses} {self._what}s are named "{reference}"', "refer to it by index")
        return index


class _Reader:
    def __init__(self, document: Fields) -> None:
        self.blobs: list[bytes] = []
        self._document = document
        self._table = read_each("extension", document.get("extensions", []), EXTENSION.check)
        self._prefixes = {entry["name"]: entry["prefix"] for entry in self._table}
        taken = set(self._prefixes.values())
        self._free_prefixes = (prefix for prefix in count(1) if prefix not in taken)
        self._graphs = _Names("graph", document["graphs"])
        self._operations = {name: op.code for name, op in standard_operations().items()}

    def description(self) -> Fields:
        graphs = read_each("graph", self._document["graphs"], self._graph)
        relaxed = self._document.get("relaxed", False)
        description = {"graphs": graphs, "extensions": self._table, "relaxed": relaxed}
        if "source" in self._document:
            with within("source"):
                description["source"] = _source(self._document["source"])
        return description

    def _graph(self, record: Any) -> Fields:
        graph = GRAPH.check(record)
        operands = list(graph["operands"])
        names = _Names("operand", operands)

        def index(reference: Any) -> int:
            if not isinstance(reference, dict):
                return names.index(reference)
            operands.append(reference)  # one that is written where it is used
            return len(operands) - 1

        def operation(record: Any) -> Fields:
            require_kind("it", record, (dict,))
            ends = [key for key in ("inputs", "outputs") if isinstance(record.get(key), list)]
            fields: Fields = record | {key: list(map(index, record[key])) for key in ends}
            return fields | {"type": self._type("operation", record, self._operations)}

        graph["operations"] = read_each("operation", graph["operations"], operation)
        for key in ("inputs", "outputs"):
            with within(key):
                graph[key] = list(map(names.index, graph[key]))
        edges, positions = edge_lifetimes(graph), count()
        graph["operands"] = read_each(
            "operand", operands, lambda record: self._operand(record, next(positions), edges)
        )
        return graph

    def _type(self, what: str, record: Fields, standard: Mapping[str, int]) -> int:
        if "type" not in record:
            raise BadData("type is missing")
        require_kind("type", record["type"], (str,))
        extension, colon, code = record["type"].rpartition(":")
        if not colon:
            return _named(what, code, standard)
        if not (code.isdecimal() and len(code) <= 5 and int(code) < 1 << PREFIX_SHIFT):
            raise BadData(f'the code after "{extension:.60}:" must be a number from 0 to 65535')
        if extension not in self._prefixes:
            self._prefixes[extension] = next(self._free_prefixes)
            self._table.append({"name": extension, "prefix": self._prefixes[extension]})
        return int(self._prefixes[extension] << PREFIX_SHIFT | int(code))

    def _operand(self, record: Any, index: int, edges: Mapping[int, Lifetime]) -> Fields:
        require_kind("it", record, (dict,))
        fields = dict(record)
        if (claimed := fields.pop("index", index)) != index:
            raise BadData(f"its index says {claimed!r:.20}", "renumber it, and what refers to it")
        if "blob" in fields:
            raise BadData("unknown key 'blob'", "give value or base64")
        fields["type"] = self._type("type", record, OperandType.__members__)
        type = OperandType.__members__.get(record["type"])
        if is_scalar(type):
            fields.setdefault("shape", [])
        _parse_parameters(fields)
        if (data := _take_data(fields, type)) is not None and len(data) > CONSTANT_COPY_BYTES:
            fields["blob"] = len(self.blobs)
            self.blobs.append(data)
        elif data is not None:
            fields["value"] = data
        fields.setdefault("shape", None)
        if "subgraph" in fields:
            fields["subgraph"] = self._graphs.index(fields["subgraph"])
        lifetime = fields.get("lifetime", usual_lifetime(index, edges, fields).name)
        fields["lifetime"] = int(_named("lifetime", lifetime, Lifetime.__members__))
        fields["type"] = int(fields["type"])
        return fields


def _source(record: Fields) -> Fields:
    def attachment(entry: Any) -> Fields:
        fields = ATTACHMENT.check(entry)
        return {"name": fields["name"], "content": _take_data(fields, None)}

    fields = SOURCE.check(record)
    lists = fields.keys() & {"metadata", "files"}
    return fields | {key: read_each(key, fields[key], attachment) for key in lists}


def _parse_parameters(fields: Fields) -> None:
    if "scale" in fields:
        with within("scale"):
            fields["scale"] = constants.parse(fields["scale"], FLOAT32).tolist()
    if isinstance(channels := fields.get("channels"), dict) and "scales" in channels:
        with within("scales"):
            channels["scales"] = constants.parse(channels["scales"], FLOAT32).tolist()
    if "extension_params" in fields:
        try:
            fields["extension_params"] = bytes.fromhex(fields["extension_params"])
        except (TypeError, ValueError) as error:
            raise BadData("extension_params must be pairs of hexadecimal digits") from error


def _take_data(fields: Fields, type: OperandType | None) -> bytes | None:
    if "base64" in fields:
        if "value" in fields:
            raise BadData("has both value and base64")
        try:
            return base64.b64decode(fields.pop("base64"), validate=True)
        except (TypeError, ValueError) as error:
            raise BadData("base64 is not a string in Base64") from error
    if "value" not in fields:
        return None
    if type is None:
        raise BadData("a constant of an extension type must be given as base64")
    with within("value"):
        value = constants.parse(fields.pop("value"), type.dtype)
    shape = fields.setdefault("shape", list(value.shape) or [1])
    require_kind("shape", shape, (list, NoneType))
    if value.ndim > 1 and shape != list(value.shape):
        raise BadData(f"value is {format_shape(value.shape)}, but shape is {shape!s:.60}")
    return value.tobytes()
