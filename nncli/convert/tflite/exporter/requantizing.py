"""TFLite changes between uint8 and int8 in one QUANTIZE, where NNAPI must go through floats."""

from collections import Counter

from nncli.convert.tflite.format.schema import Table, TensorType, operator_name


def join_sign_changes(file: Table) -> None:
    """Merges DEQUANTIZE and QUANTIZE into one QUANTIZE where only the signedness changes."""
    names = list(map(operator_name, file.operatorCodes))
    for subgraph in file.subgraphs:
        operators, tensors = subgraph.operators, subgraph.tensors
        reads = Counter([*subgraph.outputs, *(i for each in operators for i in each.inputs)])
        widened = {o.outputs[0]: o for o in operators if names[o.opcodeIndex] == "DEQUANTIZE"}
        for operator in [o for o in operators if names[o.opcodeIndex] == "QUANTIZE"]:
            first = widened.get(operator.inputs[0])
            if first is None or reads[operator.inputs[0]] > 1:
                continue
            x, y = tensors[first.inputs[0]], tensors[operator.outputs[0]]
            changes_sign = {x.type, y.type} == {TensorType.UINT8, TensorType.INT8}
            if changes_sign and list(x.quantization.scale) == list(y.quantization.scale):
                operator.inputs = first.inputs
                operators.remove(first)
