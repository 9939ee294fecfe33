"""Finding a form of a node that ONNX Runtime runs, and runs as the standard says."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import onnx
import onnx.version_converter
from onnx import ModelProto, NodeProto, TensorProto, helper

from nncli.convert.onnx.engine import OrtSession, newest_opset
from nncli.convert.onnx.protos import nested_nodes
from nncli.errors import OpFailed

CONVERSION_ERRORS = (
    RuntimeError,
    ValueError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
)
OLDER_VERSIONS_TRIED = 3


def runnable(model: ModelProto) -> ModelProto:
    """The model of one node, or an equivalent. Raises `OpFailed` with the reason if none opens."""
    for node in nested_nodes(model.graph.node):
        if reason := _deviation(node):
            raise OpFailed(f"ONNX Runtime departs from the standard: {reason}")
    if model.graph.node[0].op_type in ("DFT", "STFT"):
        model = _in_double(model)
    try:
        OrtSession(model)
    except OpFailed:
        for older in _older_forms(model):
            with suppress(OpFailed):
                OrtSession(older)
                return older
        raise
    return model


def _in_double(model: ModelProto) -> ModelProto:
    """Wraps a Fourier transform in casts to float64, as ONNX Runtime's float32 is inexact."""
    graph, (node,) = model.graph, model.graph.node
    types = {info.name: info.type.tensor_type.elem_type for info in graph.input}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    floats = [name for name, element in types.items() if element == TensorProto.FLOAT]
    if not floats or len(node.output) != 1:
        return model
    nodes = [helper.make_node("Cast", [x], [f"{x}/wide"], to=TensorProto.DOUBLE) for x in floats]
    narrow = helper.make_node("Cast", ["wide"], node.output, to=TensorProto.FLOAT)
    node.input[:] = [f"{name}/wide" if name in floats else name for name in node.input]
    node.output[0] = "wide"
    wide = helper.make_graph(
        [*nodes, node, narrow], graph.name, graph.input, graph.output, graph.initializer
    )
    return helper.make_model(wide, opset_imports=model.opset_import, ir_version=model.ir_version)


def _older_forms(model: ModelProto) -> Iterator[ModelProto]:
    """The node at earlier opsets, for when ONNX Runtime lacks its newest version."""
    if len(model.graph.node) > 1:
        return
    (node,) = model.graph.node
    version = next((opset.version for opset in model.opset_import if not opset.domain), 0)
    with suppress(*CONVERSION_ERRORS):
        for _ in range(OLDER_VERSIONS_TRIED):
            if node.domain or not onnx.defs.has(node.op_type, version):
                return
            since = onnx.defs.get_schema(node.op_type, version).since_version
            version = min(since - 1, newest_opset())
            if not onnx.defs.has(node.op_type, version):
                return
            yield onnx.version_converter.convert_version(model, version)


def _deviation(node: NodeProto) -> str | None:
    largest = defaultdict(int, {a.name: max([a.i, *a.ints]) for a in node.attribute})
    overhangs = largest["ceil_mode"] and largest["count_include_pad"]
    if node.op_type == "AveragePool" and largest["dilations"] > 1:
        if overhangs:
            return "it divides a dilated window that overhangs the padding by another count"
        if any(attribute.s.startswith(b"SAME") for attribute in node.attribute):
            return "it pads a dilated window as if it were not dilated"
    shows_mask = largest["is_causal"] and largest["qk_matmul_output_mode"] == 2
    if node.op_type == "Attention" and shows_mask and any(node.output[3:]):
        return "it gives masked scores as the lowest float, and not as minus infinity"
    return None
