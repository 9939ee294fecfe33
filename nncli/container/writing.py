"""From a model to the plain maps and lists that a .nnm file holds."""

from dataclasses import asdict, replace

from nncli.container.originals import original_entries
from nncli.container.records import Fields
from nncli.errors import BadData
from nncli.model import (
    CONSTANT_COPY_BYTES,
    Attachment,
    ExtensionCode,
    Graph,
    Model,
    Operand,
    Operation,
)
from nncli.ops import standard_operation

PREFIX_SHIFT = 16
STATE_ENTRY = "nncli.state"


def describe(
    model: Model, with_source: bool = True, every_original: bool = False
) -> tuple[Fields, list[bytes | memoryview]]:
    """The description, and the large constants that it refers to by index."""
    writer = _Writer(model, with_source)
    description: Fields = {
        "graphs": [writer.graph(graph) for graph in model.graphs],
        "extensions": [{"name": name, "prefix": prefix} for name, prefix in model.extensions],
        "relaxed": bool(model.relaxed),
    }
    if with_source and (source := _source(model, every_original)):
        description["source"] = source
    return description, writer.blobs


def _source(model: Model, every_original: bool) -> Fields:
    metadata = (*model.source.metadata, *original_entries(model, every_original))
    if state := model.source.state:
        metadata += (Attachment(STATE_ENTRY, state.content),)
    fields = asdict(replace(model.source, metadata=metadata, state=None))
    del fields["losses"]
    return _if_set(**fields)


class _Writer:
    def __init__(self, model: Model, with_source: bool) -> None:
        self._with_source = with_source
        self.blobs: list[bytes | memoryview] = []
        self._prefixes = dict(model.extensions)
        self._numbers = model.numbers

    def graph(self, graph: Graph) -> Fields:
        return {
            "operands": [self._operand(operand) for operand in graph.operands],
            "operations": [self._operation(operation) for operation in graph.operations],
            "inputs": graph.inputs,
            "outputs": graph.outputs,
        } | _if_set(name=graph.name)

    def _code(self, type: int | str | ExtensionCode) -> int:
        if isinstance(type, ExtensionCode):
            if not 0 <= type.code < 1 << PREFIX_SHIFT:
                raise BadData(f"the code of {type} does not fit {PREFIX_SHIFT} bits")
            return self._prefixes[type.extension] << PREFIX_SHIFT | type.code
        if not isinstance(type, str):
            return int(type)
        declaration = standard_operation(type)
        if declaration is None:
            raise BadData(f"NNAPI has no operation {type}")
        return declaration.code

    def _operation(self, operation: Operation) -> Fields:
        fields = {
            "type": self._code(operation.type),
            "inputs": operation.inputs,
            "outputs": operation.outputs,
        } | _if_set(name=operation.name, label=operation.label, reason=operation.reason)
        if self._with_source and operation.source_node is not None:
            fields["source_node"] = operation.source_node
            fields |= _if_set(source_outputs=operation.source_outputs)
        return fields

    def _operand(self, operand: Operand) -> Fields:
        fields: Fields = {
            "type": self._code(operand.type),
            "shape": operand.shape,
            "lifetime": int(operand.lifetime),
        } | _if_set(
            name=operand.name,
            scale=operand.scale,
            zero_point=operand.zero_point,
            rank0=operand.rank0,
        )
        if self._with_source:
            fields |= _if_set(alias=operand.alias, dynamic_axes=operand.dynamic_axes)
        fields |= _if_set(extent_names=operand.names_of_extents)
        if operand.channels is not None:
            fields["channels"] = {"axis": operand.channels.axis, "scales": operand.channels.scales}
        if operand.extension_params is not None:
            fields["extension_params"] = operand.extension_params
        if operand.subgraph is not None:
            fields["subgraph"] = self._numbers[operand.subgraph]
        if operand.data is not None and len(operand.data) <= CONSTANT_COPY_BYTES:
            fields["value"] = bytes(operand.data)
        elif operand.data is not None:
            fields["blob"] = len(self.blobs)
            self.blobs.append(operand.data)
        return fields


def _if_set(**fields: object) -> Fields:
    return {key: value for key, value in fields.items() if value}
