"""The ai.onnx extension, which carries whatever NNAPI cannot express.

Its one operation takes, as its first input, a serialized ONNX model of one node. That model's
inputs and outputs are the operation's other inputs and its outputs, in order.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

from nncli.convert.onnx.protos import domain_of, nested_nodes, rename
from nncli.convert.onnx.source import Node, OnnxValue
from nncli.model import TENSOR_INT64, ExtensionCode, OperandType, Type
from nncli.ops import Extension, ExtensionType
from nncli.ops.arguments import B8, F32, I32

NAME = "ai.onnx"
NODE = ExtensionCode(NAME, 0)
OPAQUE = ExtensionCode(NAME, 0)  # a sequence, map, optional or tensor of strings, as one element

# Smaller constants stay with the node, where shape inference can read them.
EMBEDDED_ELEMENTS = 64
IR_VERSION = 10

# The types that declared operations take: NNAPI's, and the int64 of nncli's own extension.
STANDARD_TYPES: dict[int, Type] = {
    TensorProto.INT64: TENSOR_INT64,
    TensorProto.FLOAT: F32,
    TensorProto.FLOAT16: OperandType.TENSOR_FLOAT16,
    TensorProto.INT32: I32,
    TensorProto.BOOL: B8,
    TensorProto.UINT8: OperandType.TENSOR_QUANT8_ASYMM,
    TensorProto.INT8: OperandType.TENSOR_QUANT8_ASYMM_SIGNED,
}
NUMERIC_ELEMENTS = frozenset(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}

EXTENSION = Extension(
    NAME,
    (
        ExtensionType("OPAQUE", OPAQUE.code, np.object_),
        *(
            ExtensionType(
                f"TENSOR_{TensorProto.DataType.Name(element)}",
                element,
                helper.tensor_dtype_to_np_dtype(element),
            )
            for element in sorted(NUMERIC_ELEMENTS - STANDARD_TYPES.keys())
        ),
    ),
)


def operand_type(element: int) -> Type:
    """An extension type has the code of ONNX's element type."""
    if element not in NUMERIC_ELEMENTS:
        return OPAQUE
    return STANDARD_TYPES.get(element, ExtensionCode(NAME, element))


def is_embedded(value: OnnxValue) -> bool:
    array = value.constant
    return array is not None and (array.size <= EMBEDDED_ELEMENTS or array.dtype == np.object_)


def model_of(
    node: Node, names: Mapping[int, str] | None = None
) -> tuple[ModelProto, list[OnnxValue]]:
    """The node as a model of its own, and the values that are that model's inputs.

    Names are replaced with numbers, so that nodes which differ only in them give the same bytes.
    `names` are for open extents.
    """
    named = zip(
        [*node.proto.input, *node.captured], [*node.inputs, *node.captured.values()], strict=True
    )
    read = {name: value for name, value in named if value is not None}
    inputs = {name: value for name, value in read.items() if not is_embedded(value)}
    if node.has_faulty_branch:  # the engine would refuse it for these shapes, even if never taken
        types = {name: replace(v, extents=None).type_proto() for name, v in inputs.items()}
    else:
        types = {name: value.type_proto(names) for name, value in inputs.items()}
    graph = helper.make_graph(
        [node.proto],
        "node",
        [helper.make_value_info(name, type) for name, type in types.items()],
        [onnx.ValueInfoProto(name=name) for name in node.proto.output if name],
        [
            numpy_helper.from_array(value.constant, name)
            for name, value in read.items()
            if name not in inputs and value.constant is not None
        ],
    )
    for field in ("name", "doc_string", "metadata_props"):
        graph.node[0].ClearField(field)
    numbers: dict[str, int] = {}
    rename(graph, lambda name: f"v{numbers.setdefault(name, len(numbers))}")

    domains = {""}
    for inner in nested_nodes(graph.node):
        inner.domain = domain_of(inner.domain)
        domains.add(inner.domain)
    opsets = [helper.make_opsetid(*pair) for pair in node.opsets.items() if pair[0] in domains]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return model, list(inputs.values())
