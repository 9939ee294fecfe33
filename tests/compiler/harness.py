"""Runs models on cpu-jit against the reference, with every buffer between guard pages."""

import ctypes
import mmap
import sys
from functools import lru_cache, partial
from itertools import chain

import numpy as np
import pytest

import nncli
from nncli import limits
from nncli.checking.tolerance import FLOAT16
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.codegen.module import generate
from nncli.compiler.image import MEASURED, UNLIMITED, Host
from nncli.compiler.linker import MemoryLayout, link
from nncli.compiler.pipeline import optimize
from nncli.devices import Options
from nncli.devices.jit.compilation import assemble
from nncli.devices.jit.driver import JitDriver
from nncli.devices.jit.host import chosen_target
from nncli.devices.jit.loader import load
from nncli.devices.jit.pages import address_of
from nncli.devices.jit.prepared import JitPrepared
from nncli.devices.jit.workspace import Tensors, Workspace
from nncli.graph import Builder, validate
from nncli.model import ChannelQuantization, OperandType, constant, tensor
from nncli.model.extents import substituted, symbols_of
from nncli.ops import Clock
from tests.compiler.isas import TARGET_NAMES

F32, I32, BOOL = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_INT32, OperandType.TENSOR_BOOL8
U8, S8 = OperandType.TENSOR_QUANT8_ASYMM, OperandType.TENSOR_QUANT8_ASYMM_SIGNED
PER_CHANNEL = OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL

PAGE = mmap.PAGESIZE
on_each_target = pytest.mark.parametrize("target", TARGET_NAMES, indirect=True)


class Net(Builder):
    """A builder that makes up seeded inputs, weights and quantization."""

    def __init__(self, type=F32, seed=0):
        super().__init__()
        self.type = type
        self.rng = np.random.default_rng(seed)
        self.values = []

    def random(self, type, shape):
        if type.dtype.kind == "f":
            return self.rng.standard_normal(shape).astype(np.float32)
        if type is BOOL:
            return self.rng.random(shape) < 0.5
        info = np.iinfo(np.int8 if type is I32 else type.dtype)
        return self.rng.integers(info.min, info.max, shape, type.dtype, endpoint=True)

    def quantization(self, type, scale):
        """Half of the zero points are at an end of the range."""
        if not type.is_quantized:
            return {}
        info = np.iinfo(type.dtype)
        choices = [info.min, info.max, *self.rng.integers(info.min, info.max, 2)]
        return {"scale": scale, "zero_point": int(self.rng.choice(choices))}

    def feed(self, shape, type=None, scale=0.05, value=None):
        type = type or self.type
        self.values.append(
            self.random(type, shape) if value is None else np.array(value, type.dtype)
        )
        return self.input(f"x{len(self.values)}", type, shape, **self.quantization(type, scale))

    def result(self, scale, type=None):
        type = type or self.type
        return tensor(type, **self.quantization(type, scale))

    def weights(self, x, shape, channel_axis=0, per_channel=False, late=False):
        """A filter and a bias for `x`; with `late`, they are inputs of the model."""
        channels = shape[channel_axis]
        bias = self.rng.integers(-3000, 3000, channels)
        if self.type is F32:
            scale = np.sqrt(channels / np.prod(shape))
            pair = constant(self.random(F32, shape) * scale), constant(self.random(F32, [channels]))
        elif per_channel:
            scales = ChannelQuantization(channel_axis, self.rng.uniform(0.002, 0.02, channels))
            pair = constant(self.random(S8, shape), PER_CHANNEL, channels=scales), constant(bias)
        else:
            details = self.quantization(self.type, 0.01)
            filter = constant(self.random(self.type, shape), self.type, **details)
            pair = filter, constant(bias, scale=x.operand.scale * filter.scale)
        return [self._as_input(operand) for operand in pair] if late else pair

    def _as_input(self, operand):
        self.values.append(operand.value())
        description = operand.type, operand.shape, operand.scale, operand.zero_point
        return self.input(f"x{len(self.values)}", *description, channels=operand.channels)

    def weighted(self, type, x, shape, *, scale=None, per_channel=False, late=False, **named):
        axis = 3 if type == "DEPTHWISE_CONV_2D" else 0
        scale = scale or x.operand.scale * 1.5 * np.sqrt(np.prod(shape) / shape[axis])
        pair = self.weights(x, shape, axis, per_channel, late)
        return self.add(type, x, *pair, output=self.result(scale), **named)

    def check(self, target, *outputs):
        return check(self.model(*outputs), self.values, target)


def check(model, inputs, target):
    return check_runs(model, [inputs], target)


def check_runs(model, runs, target):
    """Compares with the reference: as users run it, then at each end of guarded buffers.

    One compilation serves all the runs, whose shapes may differ.
    """
    reference = nncli.compile(model, ["nnapi-reference"])
    graph, target = validate(model).model.main, target or chosen_target()
    target = target.relaxed() if model.relaxed else target
    assert_close = partial(assert_same, is_relaxed=target.is_relaxed)
    refusals = JitDriver(target).supports(graph)
    assert refusals == [None] * len(graph.operations), refusals

    generated = generate(optimize(graph, target), target)
    artifact = assemble(generated, target, limits.WORKING_MEMORY)
    prepared = CompiledOnly(artifact, graph, Options(threads=3))
    for inputs in runs:
        expected = list(reference.run(inputs).values())
        for _ in range(2):  # the second run meets what the first left in the workspace
            assert_close(prepared.run(inputs, Clock()), expected)
        for at_end in (True, False) if sys.platform != "win32" else ():
            sized = partial(substituted, values=prepared.extents(generated).get)
            assert_close(run_guarded(generated, artifact, target, sized, inputs, at_end), expected)
    return generated


class LeftToTheReference(AssertionError):
    pass


class CompiledOnly(JitPrepared):
    @property
    def _reference(self):
        raise LeftToTheReference

    def extents(self, generated):
        """Each symbol's value in the last run."""
        words = self._idle[-1].words[self._artifact.extents_word :]
        symbols = chain(generated.program.given, *(call.measured for call in generated.calls))
        pairs = zip(symbols, words, strict=False)
        return {symbol: int(word) for extent, word in pairs for symbol in symbols_of(extent)}


def assert_same(actual, expected, is_relaxed=False):
    atol, rtol = FLOAT16 if is_relaxed else (2e-5, 2e-5)
    for one, other in zip(actual, expected, strict=True):
        if other.dtype.kind == "f":
            np.testing.assert_allclose(one, other, rtol=rtol, atol=atol, strict=True)
        else:
            np.testing.assert_array_equal(one, other, strict=True)


class GuardedMemory:
    """Buffers that each begin, or end, right beside a page that cannot be touched."""

    def __init__(self, buffers, sized, at_end):
        self.offsets, self._guards, end = {}, [0], PAGE
        for buffer in buffers:
            nbytes = sized(buffer.nbytes)
            inside = -(-nbytes // PAGE) * PAGE
            self.offsets[buffer] = end + (inside - nbytes if at_end else 0)
            self._guards.append(end + inside)
            end += inside + PAGE
        self._size = end

    def allocate(self, table_bytes=0, contents=None):
        """Memory whose buffers follow a table. What nothing has written is NaN, or -1."""
        start = -table_bytes % PAGE
        pages = np.frombuffer(mmap.mmap(-1, start + table_bytes + self._size), np.uint8)
        memory = pages[start:]
        memory[:] = 0xFF
        if contents is not None:
            memory[: len(contents)] = contents
        for guard in self._guards:
            address = ctypes.c_void_p(address_of(memory) + table_bytes + guard)
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), 0) == 0
        return memory


def run_guarded(generated, artifact, target, sized, inputs, at_end):
    """Any access outside a buffer crashes. `sized` gives a symbolic extent's value."""
    usual, program = MemoryLayout.of(generated), generated.program
    arena = GuardedMemory(chain(usual.arena, *usual.slots), sized, at_end)
    constants = GuardedMemory(usual.constants, sized, at_end)
    image, module = link(generated, MemoryLayout(arena.offsets, constants.offsets))
    tensors, arrays = (Tensors([]), Tensors([])), []
    for own, views in zip(tensors, (program.inputs, program.outputs), strict=True):
        guarded = GuardedMemory([view.buffer for view in views], sized, at_end)
        memory = guarded.allocate()
        places = [(v.element.storage, memory, guarded.offsets[v.buffer]) for v in views]
        shapes = (tuple(map(sized, view.shape)) for view in views)
        arrays.append(
            [np.ndarray(shape, *place) for shape, place in zip(shapes, places, strict=True)]
        )
        own.addresses = np.array([*map(address_of, arrays[-1]), 0])
    for array, value in zip(arrays[0], inputs, strict=True):
        array[...] = value

    data = constants.allocate(image.constants_start, image.data)
    kernels = _compiled(module.text(), target.machine) if artifact.is_open else artifact.kernels
    memory = arena.allocate(image.arena_start)
    workspace = Workspace(load(kernels), load(artifact.runtime), data, memory, tensors, threads=1)
    workspace.host[Host.BUDGET] = UNLIMITED
    workspace.words[image.extents_word :][: len(program.given)] = list(map(sized, program.given))
    step, status = workspace.run, MEASURED
    while status == MEASURED:
        assert workspace.resize(workspace.arguments[0]) == 0
        step, status = workspace.resume, step(*workspace.arguments)
    assert status == 0
    return arrays[1]


_compiled = lru_cache(maxsize=1)(compile_object)


def kinds(generated):
    """The kind of each layer that runs, but for those that fill padding."""
    names = (
        type(layer).__name__.lower().removeprefix("tiled") for layer in generated.program.layers
    )
    return [name for name in names if name != "border"]


def counted_loop(net, step, values, times):
    """`values = step(builder, *values)`, `times` times; forever if `times` is negative."""

    def inputs(builder):
        operands = [ref.operand for ref in values]
        own = [builder.input("", o.type, o.shape, o.scale, o.zero_point) for o in operands]
        return own, builder.input("i", I32, [1]), builder.input("n", I32, [1])

    cond, body = Builder(), Builder()
    _, i, n = inputs(cond)
    condition = cond.add("NOT_EQUAL", i, n)
    own, i, _ = inputs(body)
    following = body.graph(*step(body, *own), body.add("MAXIMUM", body.add("ADD", i, [1]), [0]))
    return net.add_many(
        "WHILE", cond.graph(condition), following, *values, [0], times, outputs=len(values)
    )
