"""The version that each written operator needs, by which an older runtime knows to refuse it.

The numbers are those that LiteRT 2.2's converter gives (op_version.cc and runtime_version.cc), for
the builtins and types that the exporter writes. A carried operator keeps at least its own.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nncli.convert.tflite.format.assembly import Assembly
from nncli.convert.tflite.format.counterparts import RECURRENT, options_of
from nncli.convert.tflite.format.schema import (
    ABSENT,
    Table,
    builtin_code,
    generated,
    listed,
    operator_name,
    scales_of,
    type_name,
)

_NO_TENSOR = generated.TensorT(shape=[], type=ABSENT)


@dataclass(frozen=True)
class Use:
    """One operator, with the tables of its tensors."""

    inputs: list[Table]
    outputs: list[Table]
    options: Table

    def input(self, position: int) -> Table:
        return self.inputs[position] if position < len(self.inputs) else _NO_TENSOR

    def type(self, position: int) -> str:
        return type_name(self.input(position).type)

    def rank(self, position: int = 0) -> int:
        return len(self.input(position).shape)

    def scales(self, position: int) -> list[float]:
        return scales_of(self.input(position))


def _each(builtins: str, **versions: int) -> dict[str, dict[str, int]]:
    return dict.fromkeys(builtins.split(), versions)


# By the type of the data, which is input 0 unless `DATA_INPUT` says otherwise.
BY_TYPE = {
    **_each("AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION", int8=2),
    **_each("DEPTH_TO_SPACE EQUAL EXP GREATER GREATER_EQUAL L2_NORMALIZATION LESS", int8=2),
    **_each("LESS_EQUAL LOG LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM", int8=2),
    **_each("MIRROR_PAD NOT_EQUAL PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU6", int8=2),
    **_each("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX", int8=2),
    **_each("SPACE_TO_BATCH_ND SPACE_TO_DEPTH SUM TANH TOPK_V2 TRANSPOSE_CONV", int8=2),
    **_each("ARG_MAX ARG_MIN GATHER STRIDED_SLICE TRANSPOSE", int8=2, bool=3),
    **_each("CONV_2D DEPTHWISE_CONV_2D SVDF TILE", int8=3),
    **_each("ADD SUB", int8=2, int64=4),
    "ABS": {"int8": 2, "uint8": 2, "int32": 5},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3},
    "FILL": {"bool": 2, "int8": 3, "float16": 4},
    "FLOOR_DIV": {"float32": 2},
    "FULLY_CONNECTED": {"int8": 4},
    "MUL": {"int8": 2, "int64": 5},
    "RELU": {"int8": 2, "uint8": 2},
    "REVERSE_V2": {"bool": 2, "int8": 3},
    "SPLIT": {"int8": 2, "int32": 3},
}
DATA_INPUT = {"FILL": 1, "SPLIT": 1, "TRANSPOSE_CONV": 1}
CAST_TYPES = {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5}  # on either side


def _is_grouped(use: Use) -> bool:
    is_image = use.rank(0) == use.rank(1) == 4 and -1 not in listed(use.input(0).shapeSignature)[3:]
    return is_image and use.input(0).shape[3] != use.input(1).shape[3]


def _is_hybrid(use: Use) -> bool:
    """Weights are input 1, which only an LSTM may leave out."""
    return use.type(0) == "float32" and "int8" in (use.type(1), use.type(2))


def _is_hybrid_per_channel(use: Use) -> bool:
    return _is_hybrid(use) and len(use.scales(1)) > 1


def _is_asymmetric_hybrid(use: Use) -> bool:
    return _is_hybrid(use) and use.options.asymmetricQuantizeInputs


def _is_dilated(use: Use) -> bool:
    return (use.options.dilationHFactor, use.options.dilationWFactor) != (1, 1)


def _multiplier_reaches_1(use: Use) -> bool:
    a, b, y = (sum(scales_of(t)[:1]) for t in (use.input(0), use.input(1), *use.outputs[:1]))
    return bool(a and b and y and a * b / y >= 1)


def _broadcasts_above_rank_4(use: Use) -> bool:
    a, b = use.input(0), use.input(1)
    may_differ = a.shape != b.shape or -1 in listed(a.shapeSignature) + listed(b.shapeSignature)
    return may_differ and max(use.rank(0), use.rank(1)) > 4


# Each pair is a version, and the condition under which it is needed.
BY_FEATURE: dict[str, list[tuple[int, Callable[[Use], object]]]] = {
    "BATCH_MATMUL": [(4, _is_asymmetric_hybrid)],
    "CONV_2D": [(2, _is_hybrid), (5, _is_hybrid_per_channel), (6, _is_grouped)],
    "DEPTHWISE_CONV_2D": [(2, _is_dilated), (4, _is_hybrid), (6, _is_hybrid_per_channel)],
    "DEQUANTIZE": [(5, lambda use: use.type(0) == "int8" and len(use.scales(0)) > 1)],
    "DIV": [(2, _broadcasts_above_rank_4)],
    "FULLY_CONNECTED": [(9, _is_asymmetric_hybrid), (12, _is_hybrid_per_channel)],
    "LSTM": [
        (2, lambda use: use.options.kernelType == generated.LSTMKernelType.BASIC),
        (4, _is_asymmetric_hybrid),
    ],
    "MUL": [(3, _multiplier_reaches_1)],
    "RESIZE_BILINEAR": [(3, lambda use: use.options.halfPixelCenters)],
    "RESIZE_NEAREST_NEIGHBOR": [
        (3, lambda use: use.options.halfPixelCenters or use.options.alignCorners)
    ],
    "SELECT": [(3, lambda use: 5 in map(use.rank, range(3)))],
    "SLICE": [(5, lambda use: use.rank() > 4)],
    "TRANSPOSE": [(4, lambda use: use.rank() > 4), (6, lambda use: use.rank() > 5)],
    "TRANSPOSE_CONV": [
        (3, lambda use: use.input(3) is not _NO_TENSOR),
        (4, lambda use: use.options.fusedActivationFunction),
    ],
    **{
        name: [(3, _is_asymmetric_hybrid)]
        for name in ("RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN")
    },
    **{name: [(3, _broadcasts_above_rank_4)] for name in ("MAXIMUM", "MINIMUM", "SUB")},
    **{name: [(4, lambda use: use.rank() > 4)] for name in ("PAD", "PADV2", "STRIDED_SLICE")},
}

# TFLite's NNAPI delegate would hand on a layer's first state in place of its last. So a layer whose
# state is read again, and the copies to and from that state, get a version that it does not take.
BEYOND_NNAPI_DELEGATE = {
    **dict.fromkeys(("BIDIRECTIONAL_SEQUENCE_LSTM", "CAST", "RNN", "SVDF"), 2),
    "LSTM": 4,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 3,
    "UNIDIRECTIONAL_SEQUENCE_RNN": 2,
}

# The TensorFlow release that first ran each of those versions, where it is later than 1.14; and
# likewise the lowest version of each operator that the NNAPI delegate does not take.
RELEASES = {
    "1.14.0": "BIDIRECTIONAL_SEQUENCE_LSTM:2 EMBEDDING_LOOKUP:2 LOG_SOFTMAX:2 RNN:2 SLICE:3 SVDF:2 "
    "UNIDIRECTIONAL_SEQUENCE_RNN:2",
    "1.15.0": "DEQUANTIZE:3 GATHER:3 HARD_SWISH:1 IF:1 MUL:3 SUM:2 TRANSPOSE:3 WHILE:1",
    "2.1.0": "SCATTER_ND:1 DEPTH_TO_SPACE:1 FULLY_CONNECTED:6 RELU:2 STRIDED_SLICE:3",
    "2.2.0": "DEPTHWISE_CONV_2D:4 RESIZE_BILINEAR:3 REVERSE_V2:2 SELECT_V2:1 STRIDED_SLICE:4 "
    "SVDF:3 TILE:2 UNPACK:3",
    "2.3.0": "AVERAGE_POOL_2D:3 BATCH_MATMUL:1 BATCH_MATMUL:2 BATCH_TO_SPACE_ND:3 CONCATENATION:3 "
    "DIV:2 EQUAL:3 FILL:2 LEAKY_RELU:2 LOGISTIC:3 LSTM:4 MAXIMUM:3 MAXIMUM:4 MAX_POOL_2D:3 "
    "MINIMUM:3 MINIMUM:4 MIRROR_PAD:2 MUL:4 NOT_EQUAL:3 PACK:3 RESIZE_NEAREST_NEIGHBOR:3 SOFTMAX:3 "
    "SPACE_TO_BATCH_ND:3 SPLIT:4 SUB:3 TANH:3 TRANSPOSE:4 TRANSPOSE_CONV:3 "
    "DEPTHWISE_CONV_2D:6 FULLY_CONNECTED:9 RNN:3 UNIDIRECTIONAL_SEQUENCE_LSTM:3 "
    "UNIDIRECTIONAL_SEQUENCE_RNN:3",
    "2.4.0": "ABS:2 ADD:3 BATCH_MATMUL:3 CONV_2D:5 CUMSUM:1 MEAN:3 PAD:3 PADV2:3 "
    "RESIZE_NEAREST_NEIGHBOR:4 SUB:4",
    "2.5.0": "BATCH_MATMUL:4 DEPTH_TO_SPACE:2 FILL:3 REDUCE_MAX:3 REDUCE_MIN:3 RELU:3 RELU6:3 "
    "RESIZE_BILINEAR:4 REVERSE_V2:3 SLICE:5 SQUEEZE:2",
    "2.6.0": "ADD:4 MUL:5 PAD:4 PADV2:4 REDUCE_ALL:1 REDUCE_PROD:2",
    "2.7.0": "CAST:2 DEQUANTIZE:5 QUANTIZE:3",
    "2.8.0": "CAST:3 MULTINOMIAL:1 RANDOM_UNIFORM:1 TILE:3",
    "2.9.0": "ARG_MAX:3 ARG_MIN:3 CAST:4 CONV_2D:6",
    "2.10.0": "ATAN2:1 UNSORTED_SEGMENT_MAX:1 UNSORTED_SEGMENT_PROD:1 UNSORTED_SEGMENT_SUM:1",
    "2.11.0": "SIGN:1 UNSORTED_SEGMENT_MIN:1",
    "2.12.0": "ABS:5 CAST:5 EXP:2 FILL:4 MIRROR_PAD:3 SELECT:3 TRANSPOSE:6",
    "2.13.0": "GREATER_EQUAL:3 LESS:3 TOPK_V2:3 TRANSPOSE_CONV:4",
    "2.15.0": "LOG:2 RSQRT:3 TRANSPOSE_CONV:5",
    "2.17.0": "FULLY_CONNECTED:12",
}


def version_of(builtin: str, use: Use) -> int:
    versions = [BY_TYPE.get(builtin, {}).get(use.type(DATA_INPUT.get(builtin, 0)), 1)]
    versions += [version for version, applies in BY_FEATURE.get(builtin, ()) if applies(use)]
    if builtin == "CAST":
        versions += [CAST_TYPES.get(type_name(t.type), 1) for t in use.inputs + use.outputs]
    return max(versions)


def is_released(builtin: str, version: int) -> bool:
    return any(f"{builtin}:{version}" in operators.split() for operators in RELEASES.values())


def set_versions(assembly: Assembly, marks: Mapping[tuple[str, str], int]) -> None:
    """The tensors must have their final names, as the `marks` go by those; see marks.py."""
    codes = assembly.take_codes()
    for subgraph in assembly.model.subgraphs:
        tensors = [*subgraph.tensors, _NO_TENSOR]  # the index of an absent input is -1
        shared = _shared_states(subgraph, codes)
        for operator in subgraph.operators:
            code = codes[operator.opcodeIndex]
            builtin = operator_name(code)
            use = Use(
                [tensors[index] for index in operator.inputs],
                [tensors[index] for index in operator.outputs] or [_NO_TENSOR],
                options_of(builtin, operator),
            )
            versions = [code.version, marks.get((builtin, use.outputs[0].name), 1)]
            versions += [] if code.customCode else [version_of(builtin, use)]
            if not shared.isdisjoint(operator.inputs + operator.outputs):
                versions.append(BEYOND_NNAPI_DELEGATE.get(builtin, 1))
            operator.opcodeIndex = assembly.code(builtin_code(code), code.customCode, max(versions))


def _shared_states(subgraph: Table, codes: Sequence[Table]) -> set[int]:
    """The variable tensors that are read again after a recurrent layer has updated them."""
    updated, shared = set[int](), set[int]()
    for operator in subgraph.operators:
        shared |= updated.intersection(operator.inputs)
        if operator_name(codes[operator.opcodeIndex]) in RECURRENT:
            updated |= {
                i for i in operator.inputs if i != ABSENT and subgraph.tensors[i].isVariable
            }
    return shared


def min_runtime_version(stated: bytes, codes: Iterable[Table]) -> bytes:
    """The source's own metadata entry, raised if a rewrite needs a later release."""
    used = {f"{operator_name(code)}:{code.version}" for code in codes}
    needed = [name.encode() for name, ops in RELEASES.items() if used.intersection(ops.split())]
    latest = max([stated, *needed], key=lambda name: [*map(int, re.findall(rb"\d{1,9}", name))])
    return latest.ljust(len(stated), b"\0")
