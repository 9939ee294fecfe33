"""The cases of `operations.py`: each operation that the compiler takes, in its common variants.

A tensor is written as an optional kind and a shape, in which `n` is the size that varies.
"""

from typing import NamedTuple

from nncli.ops.common.gates import GATES

SIZES = {"small": 8, "large": 128}
BOTH = ("float", "int8")
IMAGE, RGB, PLANES, ROWS, TALL = "1,n,n,32", "1,4n,4n,3", "1,32,n,n", "4n,768", "512n,4"
UNIT, SIGNED_UNIT = (1 / 256, -128), (1 / 128, 0)


class Node(NamedTuple):
    """An ONNX node. It takes the case's tensors, and then these constants."""

    type: str
    constants: tuple
    attributes: dict


class Case(NamedTuple):
    operation: str
    variant: str
    tensors: list[str]
    node: Node | None
    """The same work in ONNX, if one node does it."""
    types: tuple[str, ...]
    arguments: dict | None
    """Each may be a function of `n`. With None, the model is imported from the node."""


CASES: list[Case] = []


def onnx(type, *constants, **attributes):
    return Node(type, constants, attributes)


def case(name, tensors, node=None, types=("float",), imported=False, **arguments):
    """`name` is an operation and its variant. `out` and `outputs` describe the results."""
    operation, _, variant = name.partition(" ")
    node = onnx(node) if isinstance(node, str) else node
    tensors = tensors.split("; ") if tensors else []
    CASES.append(Case(operation, variant, tensors, node, types, None if imported else arguments))


# Each element by itself
for name in "ABS", "COS", "ERF", "EXP", "FLOOR", "GELU", "NEG", "ROUND", "SIGN", "SIN":
    case(name, IMAGE, name.title())
case("LOG", f"positive {IMAGE}", "Log")
case("SQRT", f"positive {IMAGE}", "Sqrt")
case("RSQRT", f"positive {IMAGE}", None, BOTH)
case("ELU", IMAGE, "Elu", alpha=1.0)
case("HARD_SWISH", IMAGE, "HardSwish", BOTH)
case("LOGISTIC", IMAGE, "Sigmoid", BOTH, out=UNIT)
case("TANH", IMAGE, "Tanh", BOTH, out=SIGNED_UNIT)
case("RELU", IMAGE, "Relu", BOTH)
case("RELU1", IMAGE, onnx("Clip", -1.0, 1.0), BOTH)
case("RELU6", IMAGE, onnx("Clip", 0.0, 6.0), BOTH)
case("QUANTIZE", IMAGE, "Identity", out="int8")
case("DEQUANTIZE", IMAGE, "Identity", ["int8"], out="float")
case("DEQUANTIZE_BLOCKS", "uint8 4n,384; 4n,24; 1", bits=4)
for variant, axis in ("ONNX", 0), ("LITERT", 1):
    case(f"FAKE_QUANTIZE {variant}", ROWS, axis=axis, rounding=variant)
case("CAST to int32", IMAGE, onnx("Cast", to=6), out="index")
case("CAST to float16", IMAGE, onnx("Cast", to=10), out="half")
case("CAST from int32", f"index {IMAGE}", onnx("Cast", to=1), out="float")
case("CAST_INT64", IMAGE, onnx("Cast", to=7), imported=True)
for variant, other in {"": IMAGE, "by channel": "32", "by pixel": "1,n,n,1"}.items():
    for name in "ADD", "MUL":
        case(f"{name} {variant}", f"{IMAGE}; {other}", name.title(), BOTH)
case("MUL RGB by channel", f"{RGB}; const 3", "Mul", BOTH)
case("MUL RGB by pixel", f"{RGB}; 1,4n,4n,1", "Mul", BOTH)
case("SUB", f"{IMAGE}; {IMAGE}", "Sub", BOTH)
case("DIV", f"{IMAGE}; positive {IMAGE}", "Div")
case("MAXIMUM", f"{IMAGE}; {IMAGE}", "Max", BOTH)
case("MINIMUM", f"{IMAGE}; {IMAGE}", "Min", BOTH)
case("POW", f"positive {IMAGE}; {IMAGE}", "Pow")
case("POW square", IMAGE, onnx("Pow", 2.0), b=[2.0])
case("POW root", f"positive {IMAGE}", onnx("Pow", 0.5), b=[0.5])
case("ATAN2", f"{IMAGE}; {IMAGE}")
case("FLOOR_MOD", f"{IMAGE}; positive {IMAGE}")
case("PRELU", f"{IMAGE}; const 32", "PRelu", BOTH)
for name in "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL":
    case(name, f"{IMAGE}; {IMAGE}", name.title().replace("_", "Or"), BOTH)
case("NOT_EQUAL", f"{IMAGE}; {IMAGE}", None, BOTH)
case("LOGICAL_AND", f"bool {IMAGE}; bool {IMAGE}", "And")
case("LOGICAL_OR", f"bool {IMAGE}; bool {IMAGE}", "Or")
case("LOGICAL_NOT", f"bool {IMAGE}", "Not")
case("SELECT", f"bool {IMAGE}; {IMAGE}; {IMAGE}", "Where", BOTH)
case("SELECT_V2", f"bool 1,n,n,1; {IMAGE}; 1", "Where", BOTH)

# Movement
case("RESHAPE", IMAGE, onnx("Reshape", [-1, 32]), BOTH, new_shape=[-1, 32])
case("SQUEEZE", IMAGE, onnx("Squeeze", [0]), BOTH, axes=[0])
case("EXPAND_DIMS", ROWS, onnx("Unsqueeze", [0]), BOTH, axis=0)
for variant, shape, perm in [
    ("matrix", "6n,6n", [1, 0]),
    ("to NCHW", IMAGE, [0, 3, 1, 2]),
    ("to NHWC", PLANES, [0, 2, 3, 1]),
    ("RGB to NCHW", RGB, [0, 3, 1, 2]),
    ("RGB to NHWC", "1,3,4n,4n", [0, 2, 3, 1]),
    ("heads", "1,4n,12,64", [0, 2, 1, 3]),
    ("keys", "1,4n,12,64", [0, 2, 3, 1]),
]:
    case(f"TRANSPOSE {variant}", shape, onnx("Transpose", perm=perm), BOTH, perm=perm)
for variant, shape, axis in ("rows", IMAGE, 1), ("last", ROWS, 1), ("RGB", RGB, 3):
    backward = onnx("Slice", [-1], [-(2**31)], [axis], [-1])
    case(f"REVERSE {variant}", shape, backward, BOTH, axes=[axis])
case("SLICE", IMAGE, onnx("Slice", [8], [24], [3]), BOTH, begin=[0, 0, 0, 8], size=[-1, -1, -1, 16])
for variant, shape, steps in ("pixels", RGB, [1, 2, 2, 1]), ("last", "1,32,2n,2n", [1, 1, 2, 2]):
    ends = {"begin": [0] * 4, "end": [9999] * 4, "strides": steps}
    node = onnx("Slice", [0] * 4, [9999] * 4, [0, 1, 2, 3], steps)
    case(f"STRIDED_SLICE {variant}", shape, node, BOTH, **ends)
for variant, shape, count in ("", IMAGE, 2), ("RGB", RGB, 3):
    node = onnx("Split", axis=3, num_outputs=count)
    case(f"SPLIT {variant}", shape, node, BOTH, axis=3, count=count, outputs=count)
for variant, shape, axis in ("channels", IMAGE, 3), ("rows", IMAGE, 1), ("RGB", RGB, 3):
    case(
        f"CONCATENATION {variant}", f"{shape}; {shape}", onnx("Concat", axis=axis), BOTH, axis=axis
    )
case("PACK first", f"{ROWS}; {ROWS}", None, BOTH, axis=0)
case("PACK last", f"{ROWS}; {ROWS}", None, BOTH, axis=2)
for variant, times in {"rows": [1, 2, 1, 1], "channels": [1, 1, 1, 2]}.items():
    case(f"TILE {variant}", IMAGE, onnx("Tile", times), BOTH, multiples=times)
for variant, shape, widths in [
    ("", IMAGE, [0, 1, 1, 0]),
    ("RGB", RGB, [0, 3, 3, 0]),
    ("NCHW", PLANES, [0, 0, 1, 1]),
]:
    pairs = {"paddings": [[width, width] for width in widths]}
    case(f"PAD {variant}", shape, onnx("Pad", widths * 2), BOTH, **pairs)
    mirror = onnx("Pad", widths * 2, mode="reflect")
    case(f"MIRROR_PAD {variant}", shape, mirror, BOTH, mode="REFLECT", **pairs)
case("PAD_V2", PLANES, onnx("Pad", widths * 2, 1.0), value=1.0, **pairs)
for variant, shape, nchw in [
    ("", IMAGE, False),
    ("to RGB", "1,2n,2n,12", False),
    ("NCHW", PLANES, True),
]:
    node = onnx("DepthToSpace", blocksize=2)
    case(f"DEPTH_TO_SPACE {variant}", shape, node, BOTH, block_size=2, nchw=nchw)
for variant, shape, nchw in ("", IMAGE, False), ("RGB", RGB, False), ("NCHW", PLANES, True):
    node = onnx("SpaceToDepth", blocksize=2)
    case(f"SPACE_TO_DEPTH {variant}", shape, node, BOTH, block_size=2, nchw=nchw)
case("BATCH_TO_SPACE_ND", "4,n,n,16", None, BOTH, block_size=[2, 2])
case("SPACE_TO_BATCH_ND", IMAGE, None, BOTH, block_size=[2, 2], paddings=[[2, 2], [2, 2]])
case("CHANNEL_SHUFFLE", "1,n,n,48", None, BOTH, groups=2, axis=3)
case("CHANNEL_SHUFFLE NCHW", PLANES, None, BOTH, groups=2, axis=1)
case("GATHER rows", f"{ROWS}; index 4n", onnx("Gather", axis=0), BOTH, axis=0)
case("GATHER last", f"{ROWS}; index 256", onnx("Gather", axis=1), BOTH, axis=1)
case("EMBEDDING_LOOKUP", "index 4n; const n,768")
case("GATHER_ND", "n,n,32; index 64n,2", None, BOTH, wraps=False)
case("SCATTER_ND", "n,n,32; long 64n,2; 64n,32", "ScatterND", imported=True)
case("BROADCAST", "1,n,n,1", onnx("Expand", [1, 1, 1, 32]), BOTH, dims=[1, 1, 1, 32])
case("FILL", "", dims=lambda n: [n, n, 32], value=1.0)
case("RANGE", "", length=lambda n: [n * n * 32])
case("RANDOM_UNIFORM", IMAGE, "RandomUniformLike", imported=True)
case("NONZERO", f"bool {ROWS}", "NonZero", imported=True)
case("SHAPE", IMAGE, "Shape")
case("RANK", IMAGE)

# Reductions, norms and ranking
AXES = {
    "last": (ROWS, [1]),
    "first": ("32n,768", [0]),
    "all": (ROWS, [0, 1]),
    "pixels": ("1,n,n,96", [1, 2]),
    "RGB pixels": (RGB, [1, 2]),
    "short rows": (TALL, [1]),
}
for variant, (shape, axes) in AXES.items():
    named = {"axes": axes, "keep_dims": 1}
    case(f"MEAN {variant}", shape, onnx("ReduceMean", axes), BOTH, **named)
    case(f"REDUCE_MAX {variant}", shape, onnx("ReduceMax", axes), BOTH, **named)
for variant in "last", "first":
    shape, axes = AXES[variant]
    named = {"axes": axes, "keep_dims": 1}
    case(f"REDUCE_SUM {variant}", shape, onnx("ReduceSum", axes), **named)
    case(f"REDUCE_MIN {variant}", shape, onnx("ReduceMin", axes), BOTH, **named)
    case(f"REDUCE_PROD {variant}", f"positive {shape}", onnx("ReduceProd", axes), **named)
    case(f"REDUCE_ALL {variant}", f"bool {shape}", onnx("ReduceMin", axes), **named)
    case(f"REDUCE_ANY {variant}", f"bool {shape}", onnx("ReduceMax", axes), **named)
    case(f"CUMSUM {variant}", ROWS, onnx("CumSum", axes[0]), axis=axes[0])
for variant, shape, axis in [
    ("last", ROWS, 1),
    ("21 classes", "1,n,n,21", 3),
    ("2 classes", "1,4n,4n,2", 3),
    ("NCHW", "1,21,n,n", 1),
]:
    case(f"ARGMAX {variant}", shape, onnx("ArgMax", axis=axis), BOTH, axis=axis)
    named = {"beta": 1.0, "axis": axis}
    case(f"SOFTMAX {variant}", shape, onnx("Softmax", axis=axis), BOTH, out=UNIT, **named)
case("ARGMIN", ROWS, onnx("ArgMin", axis=1), BOTH, axis=1)
case("LOG_SOFTMAX", ROWS, "LogSoftmax", beta=1.0, axis=1)
case("L2_NORMALIZATION", ROWS, "LpNormalization", BOTH, out=SIGNED_UNIT)
for variant, shape, nchw in ("", IMAGE, False), ("NCHW", PLANES, True):
    node = onnx("InstanceNormalization", [1.5] * 32, [0.5] * 32)
    named = {"gamma": 1.5, "beta": 0.5, "epsilon": 1e-5, "nchw": nchw}
    case(f"INSTANCE_NORMALIZATION {variant}", shape, node, **named)
case("MEAN layer norm", f"{ROWS}; const 768; const 768", "LayerNormalization", imported=True)
for variant, shape in {"instance norm": PLANES, "instance norm 1-D": "1,32,128n"}.items():
    case(f"MEAN {variant}", f"{shape}; const 32; const 32", "InstanceNormalization", imported=True)
for variant, shape in {"group norm": PLANES, "group norm 1-D": "1,32,128n"}.items():
    node = onnx("GroupNormalization", num_groups=8)
    case(f"MEAN {variant}", f"{shape}; const 32; const 32", node, imported=True)
for shape, k in ("1,1600n", 200), ("1,400n", 40), ("n,1000", 5), ("32n,64", 8), ("1,200n", 1000):
    case(f"TOPK_V2 {k} of {shape}", shape, onnx("TopK", [k]), BOTH, k=k, outputs=2)
for variant, scores in {"sparse": "sparse 1,80,64n", "dense": "positive 1,1,64n"}.items():
    node = onnx("NonMaxSuppression", [100], [0.5], [0.25])
    case(f"NON_MAX_SUPPRESSION {variant}", f"boxes 1,64n,4; {scores}", node, imported=True)
for variant, regular in {"fast": False, "regular": True}.items():
    named = {"scale_y": 10.0, "scale_x": 10.0, "scale_h": 5.0, "scale_w": 5.0, "outputs": 4}
    named |= {"max_detections": 10, "max_detections_per_class": 10, "regular_nms": regular}
    named |= {"score_threshold": 0.3, "iou_threshold": 0.6}
    case(f"DETECTION_POSTPROCESSING {variant}", "sparse 1,16n,91; 1,16n,4; anchors 16n,4", **named)

# Windows
for name, type in {"MAX_POOL_2D": "MaxPool", "AVERAGE_POOL_2D": "AveragePool"}.items():
    for variant, shape, size, stride, nchw in [
        ("2×2", IMAGE, 2, 2, False),
        ("3×3", IMAGE, 3, 2, False),
        ("5×5 stride 1", IMAGE, 5, 1, False),
        ("RGB", RGB, 2, 2, False),
        ("2×2 NCHW", PLANES, 2, 2, True),
        ("3×3 NCHW", PLANES, 3, 2, True),
    ]:
        node = onnx(type, kernel_shape=[size] * 2, strides=[stride] * 2, auto_pad="SAME_UPPER")
        named = {"filter_w": size, "filter_h": size, "stride_w": stride, "stride_h": stride}
        case(f"{name} {variant}", shape, node, BOTH, padding="SAME", nchw=nchw, **named)
whole = {"filter_w": lambda n: n, "filter_h": lambda n: n, "padding": "VALID", "nchw": False}
case("AVERAGE_POOL_2D global", IMAGE, "GlobalAveragePool", BOTH, **whole)
node = onnx("LpPool", kernel_shape=[2, 2])  # which does not divide
case("L2_POOL_2D", IMAGE, node, filter_w=2, filter_h=2, padding="VALID", nchw=False)
for name, mode in {"RESIZE_BILINEAR": "linear", "RESIZE_NEAREST_NEIGHBOR": "nearest"}.items():
    for variant, shape, scale, nchw in [
        ("", "1,n,n,16", 2.0, False),
        ("RGB up", "1,2n,2n,3", 2.0, False),
        ("RGB down", RGB, 0.4375, False),
        ("mask", "1,n,n,1", 4.0, False),
        ("NCHW", "1,16,n,n", 2.0, True),
    ]:
        node = onnx("Resize", None, [1.0, 1.0, scale, scale], mode=mode)
        named = {"width_scale": scale, "height_scale": scale, "half_pixel_centers": True}
        case(f"{name} {variant}", shape, node, BOTH, nchw=nchw, **named)

# Products
for name, tensors, stride, groups, more in [
    ("CONV_2D 3×3", f"{IMAGE}; const 32,3,3,32; bias 32", 1, 1, {}),
    ("CONV_2D 1×1", f"{IMAGE}; const 64,1,1,32; bias 64", 1, 1, {}),
    ("CONV_2D from RGB", f"{RGB}; const 16,3,3,3; bias 16", 2, 1, {}),
    ("CONV_2D to 1 channel", f"{IMAGE}; const 1,3,3,32; bias 1", 1, 1, {}),
    ("CONV_2D NCHW", f"{PLANES}; const 32,1,1,32; bias 32", 1, 1, {"nchw": True}),
    ("DEPTHWISE_CONV_2D", f"{IMAGE}; const 1,3,3,32; bias 32", 1, 32, {"depth_multiplier": 1}),
    ("DEPTHWISE_CONV_2D RGB", f"{RGB}; const 1,5,5,3; bias 3", 1, 3, {"depth_multiplier": 1}),
    ("GROUPED_CONV_2D", f"{IMAGE}; const 32,3,3,8; bias 32", 1, 4, {"groups": 4}),
]:
    node = onnx("Conv", strides=[stride] * 2, group=groups, auto_pad="SAME_UPPER")
    named = {"stride_w": stride, "stride_h": stride, "padding": "SAME", "nchw": False} | more
    case(name, tensors, node, BOTH, **named)
for channels, size in (16, 2), (16, 4), (3, 4), (1, 2), (1, 4):
    pad = size // 2 - 1
    node = onnx("ConvTranspose", strides=[2, 2], pads=[pad] * 4)
    named = {f"pad_{side}": pad for side in ("left", "right", "top", "bottom")}
    tensors = f"{IMAGE}; const {channels},{size},{size},32; bias {channels}"
    name = f"TRANSPOSE_CONV_2D {size}×{size} to {channels}"
    case(name, tensors, node, BOTH, stride_w=2, stride_h=2, nchw=False, **named)
node = onnx("ConvTranspose", strides=[8], pads=[4, 4])
case("TRANSPOSE_CONV_2D 1-D to 1", "1,64,32n; const 64,1,16", node, imported=True)
case("FULLY_CONNECTED", "n,512; const 512,512; bias 512", onnx("Gemm", transB=1), BOTH)
case("FULLY_CONNECTED one row", "1,1024; const 8n,1024; bias 8n", onnx("Gemm", transB=1), BOTH)
case("BATCH_MATMUL", "12,n,64; 12,64,n", "MatMul", BOTH)
case("BATCH_MATMUL one row", "12,1,64; 12,64,8n", "MatMul", BOTH)

# Recurrence and control flow
for name, type, gates in [
    ("UNIDIRECTIONAL_SEQUENCE_RNN", "RNN", 1),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", 4),
    ("SEQUENCE_GRU", "GRU", 3),
]:
    weights = f"const 1,{gates * 128},128"
    case(name, f"n,1,128; {weights}; {weights}", onnx(type, hidden_size=128), imported=True)


def cell(weights, bias, **others):
    """An LSTM's tensors, by name."""
    sources = {
        f"{source}_to_{gate}": weights for source in ("input", "recurrent") for gate in GATES
    }
    tensors = sources | {f"{gate}_bias": bias for gate in GATES} | others
    return "; ".join(f"{name}={tensor}" for name, tensor in tensors.items())


def both_ways(tensors):
    return "; ".join(
        ["x=1,n,128", *(side + t for side in ("fw_", "bw_") for t in tensors.split("; "))]
    )


tanh = {"activation": "TANH"}
tensors = "weights=const 128,128; recurrent_weights=const 128,128; bias=bias 128; state=zeros 1,128"
case("BIDIRECTIONAL_SEQUENCE_RNN", both_ways(tensors), outputs=2, **tanh)
tensors = cell("const 128,128", "bias 128", output_state="zeros 1,128", cell_state="zeros 1,128")
case("BIDIRECTIONAL_SEQUENCE_LSTM", both_ways(tensors), outputs=2, **tanh)
case("RNN", "8,4n; const 4n,4n; const 4n,4n; bias 4n; 8,4n", outputs=2, **tanh)
case("SVDF", "8,4n; const 4n,4n; const 4n,8; bias 4n; 8,32n", rank=1, activation="RELU", outputs=2)
states = {"x": "8,2n", "output_state": "8,2n"}
case("LSTM", cell("const 2n,2n", "bias 2n", **states, cell_state="8,2n"), outputs=4, **tanh)
tensors = cell("const 2n,2n", "bias 2n", **states, cell_state="cell 8,2n")
case("QUANTIZED_16BIT_LSTM", tensors, None, ["uint8"], outputs=["cell", "uint8"])
named = {f"{gate}_intermediate_scale": 2.0**-12 for gate in GATES}
named |= {"hidden_scale": 2.0**-7, "hidden_zero_point": 0}
tensors = cell("symmetric 2n,2n", "bias 2n", **states, cell_state="cell 8,2n")
case("QUANTIZED_LSTM", tensors, None, ["int8"], outputs=["int8", "cell", "int8"], **named)
states = {"x": "1,n,128", "output_state": "zeros 1,128", "cell_state": "cell zeros 1,128"}
tensors = cell("symmetric 128,128", "bias 128", **states)
named |= {"time_major": False, "outputs": ["int8", "int8", "cell"]}
case("QUANTIZED_SEQUENCE_LSTM", tensors, None, ["int8"], **named)
