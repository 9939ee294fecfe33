"""Other ways to write a node, as the onnx package defines them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx
import onnx.version_converter
from onnx import FunctionProto, GraphProto, helper

from nncli.convert.importing import Inexpressible
from nncli.convert.onnx import extension
from nncli.convert.onnx.protos import nested_nodes
from nncli.convert.onnx.source import Node, OnnxValue

# Those whose definitions can be all standard operations, and are as accurate as the operation.
DEFINED_BY_FUNCTION = {
    *("Attention", "CenterCropPad", "GeGLU", "HardSigmoid"),
    *("CausalConvWithState", "GroupedMatMul", "ai.onnx.preview.FlexAttention"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MeanVarianceNormalization"),
    *("RMSNormalization", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare"),
    *("RotaryEmbedding", "Selu", "Shrink", "Softsign", "SwiGLU", "Swish", "ThresholdedRelu"),
}


class Expansion(NamedTuple):
    """A graph whose outputs are those of a node."""

    graph: GraphProto
    inputs: dict[str, OnnxValue]
    opsets: Mapping[str, int]


def upgraded(node: Node, opset: int) -> Expansion:
    model, values = extension.model_of(node)
    inputs = dict(zip([info.name for info in model.graph.input], values, strict=True))
    try:
        graph = onnx.version_converter.convert_version(model, opset).graph
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        raise Inexpressible(f"onnx cannot convert it from opset {node.opsets['']}") from error
    for output in graph.output:
        output.ClearField("type")
    return Expansion(graph, inputs, {"": opset})


def definition(node: Node) -> Expansion:
    function = _function(node)
    given = {attribute.name: attribute for attribute in node.proto.attribute}
    assert node.schema is not None
    for name, declared in node.schema.attributes.items():
        if declared.default_value.type:
            given.setdefault(name, declared.default_value)

    inputs = {n: value for n, value in zip(function.input, node.inputs, strict=False) if value}
    absent = set(function.input) - inputs.keys()
    for inner in nested_nodes(function.node):
        inner.input[:] = ["" if name in absent else name for name in inner.input]
        for attribute in list(inner.attribute):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                inner.attribute.remove(attribute)
    wanted = [name for name, value in zip(function.output, node.outputs, strict=False) if value]
    outputs = [onnx.ValueInfoProto(name=name) for name in wanted]
    opsets = {**node.opsets, **{opset.domain: opset.version for opset in function.opset_import}}
    return Expansion(helper.make_graph(function.node, node.op, [], outputs), inputs, opsets)


def _function(node: Node) -> FunctionProto:
    schema: Any = node.schema  # its stub lacks these members
    fixed, contextual = (
        schema.function_opset_versions,
        schema.context_dependent_function_opset_versions,
    )
    if fixed:
        content = schema.get_function_with_opset_version(max(fixed))
    elif contextual:
        types = [value.type_proto().SerializeToString() if value else b"" for value in node.inputs]
        content = schema.get_context_dependent_function_with_opset_version(
            max(contextual), node.proto.SerializeToString(), types
        )
    else:
        content = b""
    function: FunctionProto = FunctionProto.FromString(content)
    if not function.node:
        raise Inexpressible(f"NNAPI has no {node.op}")
    return function
