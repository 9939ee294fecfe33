"""Convolutional networks of the usual kinds, as ONNX models with seeded random weights."""

from itertools import pairwise
from math import prod, sqrt

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Network:
    """Each method adds a node or a few, and gives the name of the result."""

    def __init__(self, *shape):
        self.input = "x"
        self._shape, self._nodes, self._weights = shape, [], []
        self._channels, self._rng = {"x": shape[1]}, np.random.default_rng(0)

    def constant(self, value):
        self._weights.append(numpy_helper.from_array(value, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def random(self, deviation, *shape):
        return self.constant(self._rng.normal(0, deviation, shape).astype(np.float32))

    def node(self, type, *inputs, channels=None, **attributes):
        name = f"y{len(self._nodes)}"
        self._nodes.append(helper.make_node(type, inputs, [name], **attributes))
        self._channels[name] = channels or self._channels[inputs[0]]
        return name

    def conv(self, x, channels, size=3, stride=1, group=1, then="Relu"):
        axes = len(self._shape) - 2
        filter = (self._channels[x] // group, *[size] * axes)
        weights = self.random(sqrt((2 if then else 1) / prod(filter)), channels, *filter)
        window = {"strides": [stride] * axes, "pads": [size // 2] * 2 * axes, "group": group}
        y = self.node("Conv", x, weights, self.random(0.1, channels), channels=channels, **window)
        return self.node(then, y) if then else y

    def concatenate(self, *parts):
        channels = sum(self._channels[part] for part in parts)
        return self.node("Concat", *parts, channels=channels, axis=1)

    def model(self, output):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, self._shape)
        y = helper.make_tensor_value_info(output, TensorProto.FLOAT, [None] * len(self._shape))
        graph = helper.make_graph(self._nodes, "network", [x], [y], self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def stack(side, channels=32, layers=6):
    net = Network(1, 3, side, side)
    x = net.input
    for _ in range(layers):
        x = net.conv(x, channels)
    return net.model(net.conv(x, 3, then=None))


def u_net(side, widths=(16, 32, 64, 128)):
    net = Network(1, 3, side, side)
    x, skips = net.input, []
    for width in widths[:-1]:
        skips.append(net.conv(net.conv(x, width), width))
        x = net.node("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2])
    x = net.conv(net.conv(x, widths[-1]), widths[-1])
    for width in reversed(widths[:-1]):
        weights = net.random(sqrt(0.5 / width), 2 * width, width, 2, 2)
        x = net.node("ConvTranspose", x, weights, channels=width, strides=[2, 2])
        x = net.conv(net.conv(net.concatenate(skips.pop(), x), width), width)
    return net.model(net.conv(x, 2, size=1, then=None))


def super_resolution(side, channels=32, blocks=2):
    """Residual blocks, and then a shuffle of channels into twice as many rows and columns."""
    net = Network(1, 3, side, side)
    x = net.conv(net.input, channels, size=5)
    for _ in range(blocks):
        x = net.node("Add", x, net.conv(net.conv(x, channels), channels, then=None))
    return net.model(net.node("DepthToSpace", net.conv(x, 12, then=None), blocksize=2, mode="CRD"))


def residual(side, widths=(32, 64, 128, 256)):
    net = Network(1, 3, side, side)
    x = net.conv(net.input, widths[0] // 2, stride=2)
    for width in widths:
        x = net.conv(x, width, stride=1 if width == widths[0] else 2)
        x = net.node("Relu", net.node("Add", x, net.conv(net.conv(x, width), width, then=None)))
    return net.model(net.conv(net.node("GlobalAveragePool", x), 100, size=1, then=None))


def inverted_residual(side, size=3, widths=(16, 24, 32, 64, 96), expansion=6):
    """Blocks that expand, filter each channel and project, as in MobileNet v2."""
    net = Network(1, 3, side, side)
    x = net.conv(net.input, widths[0], stride=2)

    def block(x, narrow, width, stride):
        wide = expansion * narrow
        filtered = net.conv(net.conv(x, wide, size=1), wide, size, stride, group=wide)
        return net.conv(filtered, width, size=1, then=None)

    for before, width in pairwise(widths):
        x = block(x, before, width, stride=2)
        x = net.node("Add", x, block(x, width, width, stride=1))
    return net.model(net.conv(net.node("GlobalAveragePool", x), 100, size=1, then=None))


def group_normalized(length, channels=64, groups=8, layers=4):
    """A network for sound. It normalizes between two reshapes, as PyTorch exports that."""
    net = Network(1, 1, length)
    x = net.input
    for _ in range(layers):
        x = net.conv(x, channels, size=5, then=None)
        x = net.node("Reshape", x, net.constant(np.array([1, groups, -1])))
        neutral = (net.constant(np.full(groups, value, np.float32)) for value in (1, 0))
        x = net.node("InstanceNormalization", x, *neutral)
        x = net.node("Reshape", x, net.constant(np.array([1, channels, length])))
        x = net.node("Mul", x, net.random(1, channels, 1))
        x = net.node("Relu", net.node("Add", x, net.random(0.1, channels, 1)))
    return net.model(net.conv(x, 1, size=1, then=None))
