"""The type and shape of each value, one node at a time, so that folded constants count.

Shapes follow from the model's inputs alone. What a file declares for other values is often stale.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper

from nncli import limits
from nncli.convert.importing import Inexpressible
from nncli.convert.onnx import extension
from nncli.convert.onnx.contrib import blockwise_result
from nncli.convert.onnx.equations import Equation
from nncli.convert.onnx.protos import subgraphs, without_declared_shapes
from nncli.convert.onnx.sizes import SHAPE_RULES, Extents, split_sizes
from nncli.convert.onnx.source import OLDEST_OPSET, Malformed, Node, OnnxValue
from nncli.errors import BadData, OpFailed
from nncli.model import format_shape
from nncli.model.extents import Undecided, is_fixed, symbol
from nncli.rewrite.composing.symbols import Symbols, erased

BROADCASTING = {
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max"),
    *("Mean", "Min", "Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor"),
}
# onnx has no inference for some versions of these. Each gives what another operator would.
INFERRED_LIKE = {
    "GreaterOrEqual": ("Greater", 2),  # and how many of the inputs that one takes
    "GroupNormalization": ("Identity", 1),
    "LessOrEqual": ("Less", 2),
    "MeanVarianceNormalization": ("Identity", 1),
    "STFT": ("Identity", 1),  # onnx refuses the signal of rank 2 that PyTorch gives it
}
# What onnx's compiled code raises for a node that it does not accept.
ONNX_REFUSALS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    IndexError,
    RuntimeError,
    ValueError,
)


class Inference:
    def __init__(self) -> None:
        self.symbols = Symbols()

    def assign(self, value: OnnxValue, type: TypeProto, named: Mapping[str, int]) -> None:
        """Gives the value this type. An open extent that is not `named` gets a new symbol."""
        if not type.HasField("tensor_type"):
            value.other_type = type if type.WhichOneof("value") else None
            return
        tensor = type.tensor_type
        if tensor.elem_type not in {*extension.NUMERIC_ELEMENTS, TensorProto.STRING}:
            return
        value.element = tensor.elem_type
        if not tensor.HasField("shape"):
            return
        if len(tensor.shape.dim) > limits.RANK:
            rank = len(tensor.shape.dim)
            raise BadData(f'"{value.name}" has rank {rank}, but the limit is {limits.RANK}')
        value.extents = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else named.get(dim.dim_param) or symbol("extent")
            for dim in tensor.shape.dim
        )

    def infer(self, node: Node) -> None:
        if result := blockwise_result(node):
            node.y.element, node.y.extents = result
            return
        opened = (n for value in node.reads for n in value.extents or () if not is_fixed(n))
        names = {extent: f"open{number}" for number, extent in enumerate(dict.fromkeys(opened))}
        types, named = _output_types(node, names), {name: n for n, name in names.items()}
        for name, value in zip(node.proto.output, node.outputs, strict=True):
            if value is not None:
                self.assign(value, types.get(name, TypeProto()), named)
                if value.extents and names:  # some of onnx's functions read an open extent as 0
                    value.extents = self.symbols.extents(n or None for n in value.extents)
                if value.extents and any(subgraphs(node.proto)):  # SHAPE_RULES do not reach inside
                    value.extents = self.symbols.extents([None] * value.rank)
        if node.schema is not None and node.writes[0].element:
            self._correct(node)

    def _correct(self, node: Node) -> None:
        if node.op == "STFT":
            node.y.extents = self.symbols.extents([None, None, None, 2])
        try:
            shapes = self._shapes(node)
        except Malformed:
            raise
        except (Inexpressible, Undecided):  # the rule needs something that only the run will tell
            return
        for y, extents in zip(node.outputs, shapes, strict=False):
            if y is None or extents is None:
                continue
            if len(extents) > limits.RANK:
                raise Malformed(f"its result has rank {len(extents)}; the limit is {limits.RANK}")
            if any(n is not None and is_fixed(n) and n < 0 for n in extents):
                raise Malformed(f"its result would be {format_shape(erased(extents))}")
            # SHAPE cannot read strings, so no formula may rest on their extents.
            is_text = y.element == TensorProto.STRING
            y.extents = self.symbols.extents(erased(extents) if is_text else extents)

    def _shapes(self, node: Node) -> Sequence[Extents]:
        """Those of the node's results, where onnx's are wrong or say too little."""
        broadcast = self.symbols.broadcast
        if node.op in SHAPE_RULES:  # MaxPool's indices have the shape of its values
            return [SHAPE_RULES[node.op](node)] * len(node.outputs)
        if node.op in BROADCASTING and node.opsets[""] >= OLDEST_OPSET and not node.y.is_static:
            return [broadcast(*(value.sizes for value in node.given))]
        if node.op in ("MatMul", "MatMulInteger") and not node.y.is_static:
            batch = broadcast(*(value.sizes[:-2] for value in node.given))
            return [(*batch, *node.y.sizes[len(batch) :])]
        if node.op == "Expand" and not node.y.is_static:
            return [broadcast(node.x.sizes, self.symbols.extents(node.formulas("shape")))]
        if node.op == "NonMaxSuppression" and 0 in node.x.sizes:
            return [(0, 3)]
        if node.op == "Einsum":
            found = (equation := Equation.of(node)).extents(node)
            return [[broadcast(*((n,) for n in found[c]))[0] for c in equation.output]]
        if node.op == "Split" and not all(y.is_static for y in node.writes):
            axis, extents = node.x.axis(node.get("axis")), node.x.sizes
            sizes = split_sizes(node, node.formulas("split"))
            return [(*extents[:axis], size, *extents[axis + 1 :]) for size in sizes]
        return []

    def adopt(self, value: OnnxValue, declared: TypeProto, with_shape: bool) -> None:
        """Uses the type that the file declares, for a value whose type could not be inferred."""
        if not value.element and value.other_type is None:
            self.assign(value, declared, {})
            value.extents = value.extents if with_shape else None


def _output_types(node: Node, names: Mapping[int, str]) -> Mapping[str, TypeProto]:
    if not all(value.element or value.other_type for value in node.reads):
        return {}
    if node.op in INFERRED_LIKE and node.schema is not None:
        _verify(node.proto, node.opsets)
        op, taken = INFERRED_LIKE[node.op]
        proto = helper.make_node(op, node.proto.input[:taken], node.proto.output)
        schema = onnx.defs.get_schema(op, node.opsets[""])
        node = replace(node, proto=proto, op=op, schema=schema, inputs=node.inputs[:taken])
    if node.schema is None or not node.schema.has_type_and_shape_inference_function:
        return _types_from_engine(node, names)
    named = [*zip(node.proto.input, node.inputs, strict=True), *node.captured.items()]
    values = {name: value for name, value in named if value is not None}
    data = {
        name: numpy_helper.from_array(value.constant)
        for name, value in values.items()
        if value.constant is not None and _may_steer(value)
    }
    if node.op == "Pad" and (axes := node.optional(3)) and axes.constant is not None:
        # They may be int32, but onnx's inference reads only int64.
        data[node.proto.input[3]] = numpy_helper.from_array(axes.constant.astype(np.int64))
    if (
        node.op == "TopK"
        and (k := node.optional(1))
        and k.constant is not None
        and not k.constant.any()
    ):
        data.pop(node.proto.input[1], None)  # engines give an empty result, where onnx refuses
    types = {name: value.type_proto(names) for name, value in values.items()}
    opsets = [helper.make_opsetid(*pair) for pair in node.opsets.items()]
    proto = without_declared_shapes(node.proto)
    try:
        return onnx.shape_inference.infer_node_outputs(
            node.schema, proto, types, data, opset_imports=opsets
        )
    except ONNX_REFUSALS as error:
        # With subgraphs, the fault may lie in a branch that is never taken.
        if any(subgraphs(node.proto)) and isinstance(error, onnx.shape_inference.InferenceError):
            return _types_from_engine(node, names)
        raise Malformed(str(error).strip().partition("\n")[0]) from error


def _verify(proto: NodeProto, opsets: Mapping[str, int]) -> None:
    """Checks the counts of inputs and outputs and the types of attributes, as inference does."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = extension.IR_VERSION, dict(opsets)
    try:
        onnx.checker.check_node(proto, context)
    except ONNX_REFUSALS as error:
        raise Malformed(str(error).strip().partition("\n")[0]) from error


def _may_steer(value: OnnxValue) -> bool:
    is_list = value.element == TensorProto.INT64 and value.rank == 1 and value.size < 2**16
    return is_list or value.size <= extension.EMBEDDED_ELEMENTS


def _types_from_engine(node: Node, names: Mapping[int, str]) -> Mapping[str, TypeProto]:
    with suppress(ImportError, OpFailed):
        from nncli.convert.onnx.engine import OrtSession  # slow to import, and rarely needed

        model, _ = extension.model_of(node, names)
        types = OrtSession(model).output_types()
        return dict(zip(filter(None, node.proto.output), types, strict=True))
    return {}
