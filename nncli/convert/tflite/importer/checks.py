"""What a user should know about a file, though it can be imported."""

from collections.abc import Iterator

import numpy as np

from nncli.convert.tflite.format.schema import ABSENT, Table, operator_name, scales_of, text
from nncli.errors import shortened
from nncli.model import Array

# The positions of the input, the weights and the bias.
WEIGHTED = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}
RELATIVE_TOLERANCE = 1e-3  # far above what rounding a product of two scales to float32 gives
LITERT_TOLERANCE = 0.02  # in steps of the output


def bias_scale_warning(model: Table) -> str:
    """A warning about biases whose scale is not input scale × weight scale, if any."""
    first, *others = list(_wrong_bias_scales(model)) or [""]
    if not first:
        return ""
    more = f" (and {len(others)} more like it)" if others else ""
    return f"{first}{more}; the bias is read at that scale, and LiteRT may refuse the file"


def _wrong_bias_scales(model: Table) -> Iterator[str]:
    names = list(map(operator_name, model.operatorCodes))
    for subgraph in model.subgraphs:
        for number, operator in enumerate(subgraph.operators):
            builtin = names[operator.opcodeIndex]
            given = [operator.inputs[i : i + 1] or [ABSENT] for i in WEIGHTED.get(builtin, ())]
            if not (given and operator.outputs) or [ABSENT] in given:
                continue
            tables = [subgraph.tensors[index] for index, *_ in (*given, operator.outputs)]
            x, weights, bias, y = map(_scales, tables)
            if not (x[0] and y[0] and weights.any()) or len({len(weights), len(bias)} - {1}) > 1:
                continue
            with np.errstate(all="ignore"):
                bias, product = np.broadcast_arrays(bias, x[0] * weights)
                error = abs(bias - product)
                wrong = (error > LITERT_TOLERANCE * y[0]) | (
                    (bias != 0) & (error > RELATIVE_TOLERANCE * product)
                )
            if wrong.any():
                yield (
                    f'node {number} {builtin} "{shortened(text(tables[-1].name))}": '
                    f"the bias scale is {bias[wrong][0]:.7g}, "
                    f"but input scale × weight scale is {product[wrong][0]:.7g}"
                )


def _scales(table: Table) -> Array:
    return np.array(scales_of(table) or [0.0])
