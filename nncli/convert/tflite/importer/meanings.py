"""The operators in the org.tensorflow.lite extension that rewrites can replace."""

from typing import Any

from nncli.convert.tflite.format import counterparts, tensors
from nncli.convert.tflite.format.parsing import parse
from nncli.convert.tflite.format.schema import operator_name
from nncli.errors import BadData
from nncli.model import TENSOR_INT64, Graph, Operation
from nncli.ops.arguments import I32, Q8
from nncli.rewrite.rule import Meaning, dims_of, is_float, quantization_of, require

_SAME_TENSORS = (
    *counterparts.ELEMENTWISE,
    *counterparts.BROADCASTING,
    *("CONCATENATION", "DEQUANTIZE", "GATHER_ND", "PACK", "QUANTIZE", "SOFTMAX"),
)
_MASKS_THAT_ADD_AXES = ("ellipsisMask", "newAxisMask", "offset")


def meaning_of(graph: Graph, operation: Operation) -> Meaning | None:
    operands, result = graph.select(operation.inputs), graph.operands[operation.outputs[0]]
    try:
        model = parse(operands[0].data or b"")
    except BadData:
        return None
    subgraph = model.subgraphs[0]
    (operator,) = subgraph.operators
    builtin, options = (
        operator_name(model.operatorCodes[operator.opcodeIndex]),
        operator.builtinOptions,
    )
    positions = [subgraph.inputs.index(index) + 1 for index in operator.inputs]
    x = operands[positions[0]]
    (type,) = counterparts.operations(builtin)
    fields = counterparts.fields_of(builtin) if options else {}
    named: dict[str, Any] = {name: getattr(options, field) for field, name in fields.items()}

    def numbers(position: int) -> list[int]:
        operand = operands[positions[position]]
        require(operand.data is not None, "a parameter is not constant")
        values: list[int] = tensors.value_of(operand).ravel().tolist()
        return values

    if builtin == "DIV" and not is_float(result):
        return None  # TFLite rounds an integer quotient toward zero, and NNAPI down
    if builtin in ("MAXIMUM", "MINIMUM") and result.quantized:
        is_alike = all(quantization_of(operands[n]) == quantization_of(result) for n in positions)
        require(is_alike, "TFLite ignores that its tensors are quantized differently")
    if builtin in _SAME_TENSORS:
        return Meaning(type, positions, named)
    if builtin == "SQUARE" and is_float(result):
        return Meaning("MUL", positions * 2)
    if builtin == "GELU":
        return Meaning(type, positions, {"approximate": bool(options and options.approximate)})
    if builtin == "CAST" and not (
        x.type in (I32, TENSOR_INT64) and result.type is Q8
    ):  # it would wrap
        return Meaning(type, positions)
    if builtin == "GATHER" and not options.batchDims:
        return Meaning(type, positions, named)
    if builtin in ("EXPAND_DIMS", "RESHAPE", "SQUEEZE"):
        return Meaning("RESHAPE", positions[:1])
    if builtin == "TRANSPOSE":
        order = [axis % len(dims_of(x)) for axis in numbers(1)]
        return Meaning(type, positions[:1], {"perm": order})
    if builtin in counterparts.REDUCTIONS and is_float(result):
        return Meaning(type, positions[:1], {"axes": numbers(1)})
    if builtin in ("SPLIT_V", "UNPACK") and x.dims:
        axis = options.axis if builtin == "UNPACK" else numbers(2)[0]
        return Meaning("SPLIT", positions[:1], {"axis": axis})
    if builtin == "STRIDED_SLICE" and not any(getattr(options, m) for m in _MASKS_THAT_ADD_AXES):
        ranges = list(map(range, dims_of(x)))
        for axis, (begin, end, step) in enumerate(zip(*map(numbers, (1, 2, 3)), strict=True)):
            start = None if options.beginMask >> axis & 1 else begin
            stop = None if options.endMask >> axis & 1 else end
            is_dropped = options.shrinkAxisMask >> axis & 1
            ranges[axis] = ranges[axis][start:][:1] if is_dropped else ranges[axis][start:stop:step]
        return Meaning("SLICE", positions[:1], {"ranges": ranges})
    return None
