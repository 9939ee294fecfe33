"""Drivers with one fault each. They are pickled to worker processes, so they live in a module."""

import ctypes
import time
from copy import copy

import numpy as np

from nncli.devices import DeviceInfo, Interpreter, Refusal
from nncli.devices.fibonacci import FibonacciDriver
from nncli.model import FeatureLevel
from nncli.ops import bind
from nncli.ops.common.weighted import Weighted
from nncli.ops.launch import launcher
from nncli.ops.numerics.quantization import Multiplier, centred, saturate, scales_of


class _Program(Interpreter):
    def __init__(self, graph, options, fault):
        self.fault = fault
        super().__init__(graph, options)

    def wrap(self, op, kernel):
        return self.fault(op, kernel) or kernel


class Faulty:
    """`fault(op, kernel)` gives a wrong kernel, or None to keep the right one."""

    def __init__(self, fault, exact=True, level=FeatureLevel.FL8, extensions=()):
        self.info = DeviceInfo("faulty", exact=exact, feature_level=level, extensions=extensions)
        self.fault = fault

    def supports(self, graph):
        return [None] * len(graph.operations)

    def prepare(self, graph, options):
        return _Program(graph, options, self.fault)


def none(op, kernel):
    return None


def never_saturates(op, kernel):
    """CAST_INT64 drops the high bits even if it is told to saturate."""
    is_narrowing = op.name == "CAST_INT64" and op.y.dtype == np.int32
    return (lambda x: x.astype(np.int32)) if is_narrowing else None


def rounds_once(op, kernel):
    """Quantized MUL with one rounding instead of NNAPI's two, which is rarely a step off."""
    if op.name != "MUL" or not op.y.quantized:
        return None

    def run(a, b):
        steps = centred(a, op.a) * centred(b, op.b) * (op.a.scale * op.b.scale / op.y.scale)
        return saturate(np.clip(np.rint(steps) + op.y.zero_point, *op.bounds), op.y)

    return run


def multiplies_scales_in_double(op, kernel):
    """NNAPI rounds input scale × filter scale to float32, and this does not."""
    if not isinstance(op, Weighted) or not op.y.quantized:
        return None

    class InDouble(type(op)):
        @property
        def multiplier(self):
            scales = scales_of(self.filter.operand, 1).ravel().astype(np.float64)
            return Multiplier.of(self.x.scale * scales / self.y.scale)

    wrong = copy(op)
    wrong.__class__ = InDouble
    return launcher(wrong)


def swaps_broadcast(op, kernel):
    """SUB puts the larger input first, as a broadcasting loop likes it."""
    if op.name == "SUB" and op.a.size < op.b.size:
        return lambda a, b: kernel(b, a)
    return None


def transposes_weights(op, kernel):
    if op.name == "FULLY_CONNECTED":
        return lambda x, filter, bias: kernel(x, filter.reshape(filter.shape[::-1]).T, bias)
    return None


def drops_last_channel(op, kernel):
    """CONV_2D works on eight channels at a time, and the loop over the rest stops one short."""
    if op.name != "CONV_2D" or op.channels < 8 or op.channels % 8 == 0:
        return None

    def run(*arrays):
        y = kernel(*arrays).copy()
        np.moveaxis(y, 1 if op.nchw else 3, 0)[-1] = op.y.zero_point
        return y

    return run


def _when_wide(action):
    def fault(op, kernel):
        return (lambda *_: action()) if op.name == "NEG" and op.x.size > 2 else None

    return fault


def crashes(op, kernel):
    return _when_wide(lambda: ctypes.string_at(0))(op, kernel)


def raises(op, kernel):
    return _when_wide(lambda: 1 / 0)(op, kernel)


def hangs(op, kernel):
    return (lambda *_: time.sleep(60)) if op.name == "LOGICAL_NOT" else None


class FusesWrongly(Faulty):
    """Loses a NEG that reads the result of an ABS."""

    def __init__(self):
        super().__init__(none)

    def prepare(self, graph, options):
        absolute = {o.outputs[0] for o in graph.operations if o.type == "ABS"}
        fused = [graph.operands[o.outputs[0]] for o in graph.operations if o.inputs[0] in absolute]

        def fault(op, kernel):
            return (lambda x: x) if op.name == "NEG" and op.y.operand in fused else None

        return _Program(graph, options, fault)


class Picky(Faulty):
    """Takes RELU, and CONV_2D with a stride of 2 only."""

    def __init__(self):
        super().__init__(none)

    def supports(self, graph):
        def takes(op):
            return op.name == "RELU" or (op.name == "CONV_2D" and vars(op).get("stride_w") == 2)

        return [None if takes(bind(graph, o)) else Refusal("no") for o in graph.operations]


class CrashesWhenAsked(Faulty):
    def __init__(self):
        super().__init__(none)

    def supports(self, graph):
        if any(operation.type == "LOGICAL_NOT" for operation in graph.operations):
            ctypes.string_at(0)
        return super().supports(graph)


class WrongFibonacci(FibonacciDriver):
    """Its fourth number and all after it are wrong."""

    def prepare(self, graph, options):
        class Program(Interpreter):
            def wrap(self, op, kernel):
                return lambda n: np.minimum(kernel(n), 2)

        return Program(graph, options, self.info.extensions)


def fails_at_size_one(op, kernel):
    """RELU is wrong only for inputs of one element, as a kernel for open extents may be."""
    return (lambda x: -x) if op.name == "RELU" and op.x.size == 1 else None


def writes_its_input_at_size_one(op, kernel):
    return (lambda x: kernel(np.add(x, 1, out=x))) if op.x.size == 1 else None
