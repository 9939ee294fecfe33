"""What the checks must know about each operation's arithmetic. A test keeps the table complete."""

from enum import Flag, auto
from typing import NamedTuple

from nncli.checking.criteria import CONVOLUTION, MEDIUM, RELAXED, STRICT, Criteria
from nncli.model import ExtensionCode
from nncli.ops import extra


class Trait(Flag):
    NONE = 0
    # It computes no new float: each result is an input value, or that value negated.
    SELECTS = auto()
    SUMS = auto()  # each result is a sum of inputs, or of their products, and nothing else
    # It is discontinuous: a tiny error in an input can change a result by any amount.
    JUMPS = auto()
    UNBOUNDED = auto()  # a result may be infinite or NaN, so Android feeds it to no operation
    SUPPRESSES = auto()  # near a threshold or a tie, more than one set of boxes is right
    RANDOM = auto()  # a device may draw other samples than the reference


class OperationTraits(NamedTuple):
    criteria: Criteria  # Android's, for a random graph of this operation alone
    traits: Trait = Trait.NONE


TABLE = {
    OperationTraits(STRICT, Trait.SELECTS): """
        ARGMAX ARGMIN BATCH_TO_SPACE_ND CHANNEL_SHUFFLE DEPTH_TO_SPACE EMBEDDING_LOOKUP EQUAL
        EXPAND_DIMS FILL GATHER GREATER GREATER_EQUAL HASHTABLE_LOOKUP LESS LESS_EQUAL LOGICAL_AND
        LOGICAL_NOT LOGICAL_OR MIRROR_PAD NOT_EQUAL PACK PAD PAD_V2 RANK RESHAPE REVERSE SELECT
        SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SQUEEZE STRIDED_SLICE TILE TOPK_V2 TRANSPOSE""",
    OperationTraits(
        MEDIUM, Trait.SELECTS
    ): "ABS CONCATENATION MAXIMUM MINIMUM NEG RELU RELU1 RELU6 SPLIT",
    OperationTraits(MEDIUM, Trait.SELECTS | Trait.JUMPS): "FLOOR",
    OperationTraits(MEDIUM): "ADD CAST DEQUANTIZE ELU HARD_SWISH MUL PRELU QUANTIZE SUB",
    OperationTraits(CONVOLUTION, Trait.SUMS): """
        CONV_2D DEPTHWISE_CONV_2D GROUPED_CONV_2D TRANSPOSE_CONV_2D""",
    OperationTraits(
        RELAXED, Trait.SUMS
    ): "AVERAGE_POOL_2D BATCH_MATMUL FULLY_CONNECTED MEAN REDUCE_SUM",
    OperationTraits(RELAXED, Trait.SELECTS): "MAX_POOL_2D REDUCE_MAX REDUCE_MIN",
    OperationTraits(RELAXED, Trait.JUMPS): "HEATMAP_MAX_KEYPOINT LSH_PROJECTION",
    OperationTraits(RELAXED, Trait.UNBOUNDED): "DIV L2_NORMALIZATION POW REDUCE_PROD",
    OperationTraits(RELAXED, Trait.SUPPRESSES): """
        BOX_WITH_NMS_LIMIT DETECTION_POSTPROCESSING GENERATE_PROPOSALS""",
    OperationTraits(RELAXED, Trait.RANDOM): "RANDOM_MULTINOMIAL",
    OperationTraits(RELAXED): """
        AXIS_ALIGNED_BBOX_TRANSFORM BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN EXP IF
        INSTANCE_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOG LOGISTIC LOG_SOFTMAX LSTM
        QUANTIZED_16BIT_LSTM QUANTIZED_LSTM REDUCE_ALL REDUCE_ANY RESIZE_BILINEAR
        RESIZE_NEAREST_NEIGHBOR RNN ROI_ALIGN ROI_POOLING RSQRT SIN SOFTMAX SQRT SVDF TANH
        UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN WHILE""",
}
_BY_OPERATION = {name: row for row, names in TABLE.items() for name in names.split()}
# Nothing is known about an extension's operation, so the checks assume the worst.
_OF_EXTENSIONS = OperationTraits(RELAXED, Trait.JUMPS | Trait.UNBOUNDED)
# For each operation of nncli's own extension, a standard one with the same kind of arithmetic.
_EXTRA_IS_LIKE = {
    **{code: name for name, code in extra.WIDENED.items()},
    extra.ATAN2: "HEATMAP_MAX_KEYPOINT",  # it jumps where a changes sign and b is negative
    extra.BROADCAST: "TILE",
    extra.CAST_INT64: "CAST",
    extra.COS: "SIN",
    extra.CUMSUM: "REDUCE_SUM",
    extra.DEQUANTIZE_BLOCKS: "DEQUANTIZE",
    extra.DETECTION_POSTPROCESSING: "DETECTION_POSTPROCESSING",
    extra.ERF: "TANH",
    extra.FAKE_QUANTIZE: "HEATMAP_MAX_KEYPOINT",  # it jumps from one step to the next
    extra.FLOOR_MOD: "FLOOR",
    extra.GATHER_ND: "GATHER",
    extra.GELU: "TANH",
    extra.NON_MAX_SUPPRESSION: "ARGMAX",  # its arithmetic is exact
    extra.NONZERO: "ARGMAX",
    extra.QUANTIZED_SEQUENCE_LSTM: "QUANTIZED_LSTM",
    extra.RANDOM_UNIFORM: "RANDOM_MULTINOMIAL",
    extra.RANGE: "RANK",
    extra.ROUND: "FLOOR",
    extra.SCATTER_ND: "REDUCE_SUM",
    extra.SELECT_V2: "SELECT",
    extra.SEQUENCE_GRU: "UNIDIRECTIONAL_SEQUENCE_LSTM",
    extra.SHAPE: "RANK",
    extra.SIGN: "FLOOR",
}


def arithmetic_of(operation: str | ExtensionCode) -> OperationTraits:
    name = operation if isinstance(operation, str) else _EXTRA_IS_LIKE.get(operation)
    return _BY_OPERATION[name] if name else _OF_EXTENSIONS


def has_trait(operation: str | ExtensionCode, trait: Trait) -> bool:
    return trait in arithmetic_of(operation).traits
