"""How TFLite's builtins and their options correspond to NNAPI's operations and parameters.

Both directions of conversion read these tables.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nncli.convert.tflite.format.schema import Table, generated
from nncli.ops import STANDARD, Tensor
from nncli.ops.common.window import Padding

# A positive float32, plus or minus this much of itself, rounds to its neighbour.
FLOAT_STEP = 6e-8
SMALLEST_FLOAT = 2.0**-126  # LiteRT may take a smaller one for 0

DETECTION_POSTPROCESS = "TFLite_Detection_PostProcess"

# Where NNAPI's name differs from the builtin's.
OPERATION_NAMES = {
    "ARG_MAX": "ARGMAX",
    "ARG_MIN": "ARGMIN",
    "PADV2": "PAD_V2",
    "RELU_N1_TO_1": "RELU1",
    "REVERSE_V2": "REVERSE",
    "SUM": "REDUCE_SUM",
    "TRANSPOSE_CONV": "TRANSPOSE_CONV_2D",
}
BUILTINS = {operation: builtin for builtin, operation in OPERATION_NAMES.items()}

# These take the same tensors in the same order, and options for all of their parameters.
ELEMENTWISE = (
    *("ABS", "EXP", "FLOOR", "LOG", "NEG", "RSQRT", "SIN", "SQRT"),
    *("HARD_SWISH", "LOGISTIC", "RELU", "RELU6", "RELU_N1_TO_1", "TANH", "LOGICAL_NOT"),
)
COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
BROADCASTING = (
    *("ADD", "SUB", "MUL", "DIV", "POW", "PRELU", "MAXIMUM", "MINIMUM"),
    *COMPARISONS,
    *("LOGICAL_AND", "LOGICAL_OR"),
)
POOLS = ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
REDUCTIONS = ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL", "REDUCE_ANY")

RECURRENT = (
    *("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN", "SVDF"),
    *("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"),
)

# The order in which TFLite's basic LSTM kernel stacks its gates' weights.
BASIC_LSTM_GATES = ("input", "cell", "forget", "output")
LSTM_GATE_SCALE = 2**-12  # of a gate's input in TFLite's integer kernels, without layer norm
PROJECTED_PEEPHOLES = "LiteRT's int8 LSTM misapplies peepholes if it has fewer outputs than units"

PADDINGS = {generated.Padding.SAME: Padding.SAME, generated.Padding.VALID: Padding.VALID}


class Options(NamedTuple):
    """A builtin's table of options, and the parameter that each of some fields stands for."""

    table: str
    parameters: Mapping[str, str] = {}


# The two enumerations of activations agree in every value that both have.
_FUSED = {"fusedActivationFunction": "activation"}
_STRIDES = {"strideW": "stride_w", "strideH": "stride_h"}
_WINDOW = {"padding": "padding", **_STRIDES, **_FUSED}
_DILATED = {**_WINDOW, "dilationWFactor": "dilation_w", "dilationHFactor": "dilation_h"}
_POOL = {**_WINDOW, "filterWidth": "filter_w", "filterHeight": "filter_h"}
_SAMPLING = {"alignCorners": "align_corners", "halfPixelCenters": "half_pixel_centers"}
_BLOCK = {"blockSize": "block_size"}
_LRN = {name: name for name in ("radius", "bias", "alpha", "beta")}
_MASKS = {"beginMask": "begin_mask", "endMask": "end_mask", "shrinkAxisMask": "shrink_mask"}
_LSTM = {**_FUSED, "cellClip": "cell_clip", "projClip": "projection_clip"}
_TIME = {"timeMajor": "time_major"}
_BOTH_WAYS = {**_TIME, "mergeOutputs": "merge_outputs"}

OPTIONS = {
    "ADD": Options("AddOptions", _FUSED),
    "SUB": Options("SubOptions", _FUSED),
    "MUL": Options("MulOptions", _FUSED),
    "DIV": Options("DivOptions", _FUSED),
    "CONV_2D": Options("Conv2DOptions", _DILATED),
    "DEPTHWISE_CONV_2D": Options("DepthwiseConv2DOptions", _DILATED),
    "TRANSPOSE_CONV": Options("TransposeConvOptions", {**_STRIDES, **_FUSED}),
    "FULLY_CONNECTED": Options("FullyConnectedOptions", _FUSED),
    "BATCH_MATMUL": Options("BatchMatMulOptions", {"adjX": "transpose_a", "adjY": "transpose_b"}),
    **dict.fromkeys(POOLS, Options("Pool2DOptions", _POOL)),
    **dict.fromkeys(REDUCTIONS, Options("ReducerOptions", {"keepDims": "keep_dims"})),
    "RESIZE_BILINEAR": Options("ResizeBilinearOptions", _SAMPLING),
    "RESIZE_NEAREST_NEIGHBOR": Options("ResizeNearestNeighborOptions", _SAMPLING),
    "SPACE_TO_DEPTH": Options("SpaceToDepthOptions", _BLOCK),
    "DEPTH_TO_SPACE": Options("DepthToSpaceOptions", _BLOCK),
    "SOFTMAX": Options("SoftmaxOptions", {"beta": "beta"}),
    "L2_NORMALIZATION": Options("L2NormOptions"),
    "LOCAL_RESPONSE_NORMALIZATION": Options("LocalResponseNormalizationOptions", _LRN),
    "LEAKY_RELU": Options("LeakyReluOptions"),
    "FAKE_QUANT": Options("FakeQuantOptions"),
    "GELU": Options("GeluOptions"),
    "ARG_MAX": Options("ArgMaxOptions"),
    "ARG_MIN": Options("ArgMinOptions"),
    "CONCATENATION": Options("ConcatenationOptions", {"axis": "axis"}),
    "PACK": Options("PackOptions", {"axis": "axis"}),
    "UNPACK": Options("UnpackOptions"),
    "GATHER": Options("GatherOptions", {"axis": "axis"}),
    "SPLIT": Options("SplitOptions", {"numSplits": "count"}),
    "SHAPE": Options("ShapeOptions"),
    "RESHAPE": Options("ReshapeOptions"),
    "SQUEEZE": Options("SqueezeOptions"),
    "STRIDED_SLICE": Options("StridedSliceOptions", _MASKS),
    "MIRROR_PAD": Options("MirrorPadOptions", {"mode": "mode"}),
    "LSH_PROJECTION": Options("LSHProjectionOptions"),
    "MULTINOMIAL": Options("RandomOptions"),
    "CONV_3D": Options("Conv3DOptions", _DILATED),
    "CUMSUM": Options("CumsumOptions"),
    "ONE_HOT": Options("OneHotOptions"),
    "RANDOM_UNIFORM": Options("RandomOptions"),
    "RANDOM_STANDARD_NORMAL": Options("RandomOptions"),
    "IF": Options("IfOptions"),
    "WHILE": Options("WhileOptions"),
    "CALL_ONCE": Options("CallOnceOptions"),
    "VAR_HANDLE": Options("VarHandleOptions"),
    "RNN": Options("RNNOptions", _FUSED),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Options("SequenceRNNOptions", {**_FUSED, **_TIME}),
    "BIDIRECTIONAL_SEQUENCE_RNN": Options(
        "BidirectionalSequenceRNNOptions", {**_FUSED, **_BOTH_WAYS}
    ),
    "SVDF": Options("SVDFOptions", {**_FUSED, "rank": "rank"}),
    "LSTM": Options("LSTMOptions", _LSTM),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Options(
        "UnidirectionalSequenceLSTMOptions", {**_LSTM, **_TIME}
    ),
    "BIDIRECTIONAL_SEQUENCE_LSTM": Options(
        "BidirectionalSequenceLSTMOptions", {**_LSTM, **_BOTH_WAYS}
    ),
}

# The keys of the detection operator's options that are plainly NNAPI's parameters.
DETECTION_PARAMETERS = {
    **{f"{part}_scale": f"scale_{part}" for part in "yxhw"},
    "use_regular_nms": "regular_nms",
    "max_detections": "max_detections",
    "max_classes_per_detection": "max_classes_per_detection",
    "detections_per_class": "max_detections_per_class",
}


def new_options(builtin: str, **fields: Any) -> Table:
    """The builtin's options, with defaults for the fields not given; None if it has none."""
    return (
        getattr(generated, f"{OPTIONS[builtin].table}T")(**fields) if builtin in OPTIONS else None
    )


def options_of(builtin: str, operator: Table) -> Table:
    """As in LiteRT, a missing table, or one of another builtin, means the defaults."""
    given, defaults = operator.builtinOptions, new_options(builtin)
    return given if type(given) is type(defaults) else defaults


def recurrent_inputs(builtin: str) -> list[str]:
    """NNAPI's name for each input of a recurrent builtin: both list their tensors in one order."""
    arguments = STANDARD.declaration(builtin).signature.forms[-1].arguments
    names = [argument.name for argument in arguments if isinstance(argument, Tensor)]
    is_bidirectional = builtin.startswith("BIDIRECTIONAL")  # which TFLite cannot normalize
    return [name for name in names if not (is_bidirectional and name.endswith("_norm"))]


def is_state(argument: str) -> bool:
    """Whether an argument is recurrent state, which TFLite updates in place."""
    return argument.endswith("state")


def fields_of(builtin: str) -> Mapping[str, str]:
    return OPTIONS[builtin].parameters if builtin in OPTIONS else {}


def operations(*builtins: str) -> list[str]:
    return [OPERATION_NAMES.get(builtin, builtin) for builtin in builtins]
