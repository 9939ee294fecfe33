"""TFLite changes between uint8 and int8 in one QUANTIZE, where NNAPI must go through floats."""

from nncli.convert.tflite.format.schema import (
    Table,
    TensorType,
    operator_name,
    read_counts,
    scales_of,
)


def join_sign_changes(file: Table, subgraph: Table) -> None:
    """Merges DEQUANTIZE and QUANTIZE into one QUANTIZE where only the signedness changes."""
    names = list(map(operator_name, file.operatorCodes))
    operators, tensors, reads = subgraph.operators, subgraph.tensors, read_counts(subgraph)
    widened = {o.outputs[0]: o for o in operators if names[o.opcodeIndex] == "DEQUANTIZE"}
    for operator in [o for o in operators if names[o.opcodeIndex] == "QUANTIZE"]:
        first = widened.get(operator.inputs[0])
        if first is None or reads[operator.inputs[0]] > 1:
            continue
        x, y = tensors[first.inputs[0]], tensors[operator.outputs[0]]
        changes_sign = {x.type, y.type} == {TensorType.UINT8, TensorType.INT8}
        if changes_sign and scales_of(x) == scales_of(y):
            operator.inputs = first.inputs
            operators.remove(first)
