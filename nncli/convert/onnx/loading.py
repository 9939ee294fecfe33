"""Reading the file, and parting its weights from its structure."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, NodeProto, TensorProto

from nncli import limits
from nncli.convert.onnx.protos import domain_of, nested_nodes, node_numbers, stored_tensors
from nncli.convert.onnx.tensors import ExternalData
from nncli.convert.onnx.wire import split_weights
from nncli.errors import BadData
from nncli.files import map_file
from nncli.model import Array

LFS_POINTER = b"version https://git-lfs"
DAMAGED = "not an ONNX model, or a damaged or truncated one"


class Loaded(NamedTuple):
    model: ModelProto  # without local functions, external data or the main graph's weights
    weights: dict[str, Array]
    opsets: dict[str, int]  # by domain
    numbers: dict[str, int]  # as `node_numbers` gives them, for the main graph as the file has it
    content: memoryview  # of the file; large weights are views of it


def load(file: Path | memoryview) -> Loaded:
    content = map_file(file) if isinstance(file, Path) else file
    model, raw_data = _parse(content)
    external = ExternalData(file if isinstance(file, Path) else None)
    numbers = node_numbers(model.graph)
    weights = _take_weights(model.graph, raw_data, external)
    # Protobuf frees memory only with the whole message.
    model = ModelProto.FromString(model.SerializeToString())
    for tensor in stored_tensors(model):
        external.inline(tensor)
    if model.functions:
        model = _without_functions(model)
    return Loaded(model, weights, _opsets(model), numbers, content)


def data_files(path: Path) -> list[Path]:
    """The files that hold the model's external data."""
    external, tensors = ExternalData(path), stored_tensors(_parse(map_file(path))[0])
    return [external.path_of(t) for t in tensors if t.data_location == TensorProto.EXTERNAL]


def _parse(content: memoryview) -> tuple[ModelProto, dict[int, memoryview]]:
    """The model, and the data that was cut from its large initializers."""
    if content[: len(LFS_POINTER)] == LFS_POINTER:
        raise BadData("a Git LFS pointer, and not the model itself", "run: git lfs pull")
    model, (structure, raw_data) = ModelProto(), split_weights(content)
    try:
        model.ParseFromString(structure)
    except DecodeError as error:
        raise BadData(DAMAGED) from error
    if not model.graph.output or not model.opset_import:
        raise BadData(f"{DAMAGED}: it has no {'opset' if model.graph.output else 'outputs'}")
    _require_text(model)
    return model, raw_data


def _require_text(message: Message) -> None:
    """Rejects a name that is not UTF-8, which protobuf would return as bytes."""
    is_tensor = isinstance(message, TensorProto)  # listing its fields would copy its data
    fields = message.DESCRIPTOR.fields_by_name
    present = (
        [(fields[name], getattr(message, name)) for name in ("name", "external_data")]
        if is_tensor
        else message.ListFields()
    )
    for field, content in present:
        items = [content] if isinstance(content, Message | str | bytes) else content
        if field.type == field.TYPE_MESSAGE:
            for item in items:
                _require_text(item)
        is_name = field.type == field.TYPE_STRING and field.name != "doc_string"
        if is_name and any(isinstance(item, bytes) for item in items):
            raise BadData(f"{DAMAGED}: a name in it is not text")


def _take_weights(
    graph: onnx.GraphProto, raw_data: Mapping[int, memoryview], external: ExternalData
) -> dict[str, Array]:
    weights = {
        tensor.name: external.array(tensor, raw_data.get(position))
        for position, tensor in enumerate(graph.initializer)
    }
    graph.ClearField("initializer")
    others = []
    for node in graph.node:
        is_constant = node.op_type == "Constant" and not domain_of(node.domain)
        if is_constant and len(node.output) == 1 and [a.name for a in node.attribute] == ["value"]:
            weights[node.output[0]] = external.array(node.attribute[0].t)
        else:
            others.append(node)
    if len(others) < len(graph.node):
        graph.ClearField("node")
        graph.node.extend(others)
    return weights


def _without_functions(model: ModelProto) -> ModelProto:
    def calls(nodes: Iterable[NodeProto]) -> list[tuple[str, ...]]:
        return [(node.domain, node.op_type, node.overload) for node in nested_nodes(nodes)]

    bodies: dict[tuple[str, ...], list[tuple[str, ...]]] = {
        (function.domain, function.name, function.overload): calls(function.node)
        for function in model.functions
    }
    bodies[()] = calls(model.graph.node)
    sizes: dict[tuple[str, ...], int] = {}
    try:
        for callee in TopologicalSorter(bodies).static_order():
            sizes[callee] = sum(sizes[call] for call in bodies.get(callee, ())) or 1
    except CycleError as error:
        raise BadData("its functions call each other in a circle") from error
    if sizes[()] > limits.OPERANDS:
        raise BadData(f"its functions expand to more than the limit, {limits.OPERANDS:,} nodes")
    try:
        return onnx.inliner.inline_local_functions(model, convert_version=False)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise BadData(f"its functions cannot be inlined: {error}") from error


def _opsets(model: ModelProto) -> dict[str, int]:
    opsets = {domain_of(opset.domain): opset.version for opset in model.opset_import}
    newest = onnx.defs.onnx_opset_version()
    if opsets.get("", newest) > newest:
        raise BadData(
            f"it has opset {opsets['']}, but onnx {onnx.__version__} knows only up to {newest}",
            "upgrade the onnx package, or export with a lower opset",
        )
    if not all(0 < version < 2**31 for version in opsets.values()):
        raise BadData(f"{DAMAGED}: an opset has an impossible version")
    return opsets
