"""`adb:cpu-jit`: a graph as a standalone library, loaded and run on the phone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

import msgpack

from nncli import limits
from nncli.compiler.image import WORD_BYTES
from nncli.compiler.standalone.instances import PLAIN_PREFIX, add_methods
from nncli.compiler.standalone.objects import LibrarySettings, build_object
from nncli.compiler.standalone.platforms import PLATFORMS, Platform
from nncli.compiler.targets import targets_for
from nncli.compiler.targets.target import Target
from nncli.devices.driver import Capability, DeviceInfo, DeviceType, Options, Refusal
from nncli.devices.jit.cache_key import cache_key
from nncli.devices.jit.driver import compiler_refusals
from nncli.devices.jit.workspace import omitted_input
from nncli.devices.remote.driver import Loaded, RemoteDriver, Runners
from nncli.devices.remote.runner import Runner, elapsed
from nncli.devices.remote.script import Attempt, Place, Reply, Script, Stored
from nncli.errors import MissedDeadline, OpFailed, OutOfMemory, ResultCode
from nncli.graph.extraction import with_input_shapes
from nncli.model import Array, Graph, Model, Shape
from nncli.model.extents import highest
from nncli.ops import EXTRA, STANDARD, Clock
from nncli.version import __version__

_METHODS = ("Open", "Close", "Run", "Shape")


class RemoteJitDriver(RemoteDriver):
    capabilities = Capability.REMOTE | Capability.FOLDING

    def __init__(self, name: str, runners: Runners) -> None:
        self._platform = PLATFORMS[runners.host.platform]
        known, runnable = targets_for(self._platform.architecture), runners.current()["targets"]
        isa = next(each.isa for number, each in enumerate(known) if runnable >> number & 1)
        (self._target,) = self._platform.targets(isa)
        description = f"compiles to vector code ({isa}) for {runners.host.name}"
        info = DeviceInfo(
            name,
            DeviceType.CPU,
            __version__,
            extensions=(EXTRA,),
            exact=True,
            description=description,
        )
        super().__init__(info, runners)

    def supports(self, graph: Graph) -> list[Refusal | None]:
        return compiler_refusals(graph)

    def load(self, graph: Graph, options: Options) -> Loaded:
        if graph.has_open_inputs:
            return _ByShape(self, graph, options)
        return _Instance(self.runners.current(), self._compiled(graph, options), graph, options)

    def _compiled(self, graph: Graph, options: Options) -> _Compiled:
        key = b"library %d " % options.relaxed + cache_key(graph, self._target)
        if options.cache and (stored := options.cache.get(key)):
            return _Compiled(*msgpack.unpackb(stored))
        compiled = _compile(graph, self._platform, self._target, options)
        if options.cache:
            options.cache.put(key, msgpack.packb(compiled))
        return compiled


class _Compiled(NamedTuple):
    library: bytes
    largest_outputs: list[list[int]]
    is_open: bool  # the data decides the shape of some output


def _compile(graph: Graph, platform: Platform, target: Target, options: Options) -> _Compiled:
    model = Model(graph, relaxed=options.relaxed)
    settings = LibrarySettings(max_memory=options.max_memory)
    built = build_object(model, platform, target.isa, settings, partial(add_methods, target=target))
    library = built.shared_library("libmodel.so", PLAIN_PREFIX, platform.c_libraries)
    program = built.interface.program
    largest = [list(map(highest, view.shape)) for view in program.outputs]
    return _Compiled(bytes(library), largest, program.is_open)


class _ByShape:
    """A library must know its largest shapes, so each shape that comes gets its own."""

    def __init__(self, driver: RemoteJitDriver, graph: Graph, options: Options) -> None:
        self.runner = driver.runners.current()

        @lru_cache(limits.SPECIALIZED_SHAPES)
        def load(shapes: tuple[Shape, ...]) -> Loaded:
            return driver.load(with_input_shapes(graph, shapes), options)

        self._load = load

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> tuple[list[Array], float]:
        shapes = tuple(array.shape for array in _given(inputs))
        if any(0 in shape for shape in shapes):
            raise OpFailed("an input is empty, and a library cannot be compiled for that")
        return self._load(shapes).run(inputs, clock)


class _Instance:
    """A loaded library, called through the methods of `standalone/instances.py`."""

    def __init__(self, runner: Runner, compiled: _Compiled, graph: Graph, options: Options) -> None:
        self.runner, self._largest, self._is_open = runner, *compiled[1:]
        self._dtypes = [STANDARD.dtype(operand) for operand in graph.select(graph.outputs)]
        script = runner.script()
        library, cause = _load_library(runner, script, compiled.library)
        places = [runner.find(script, library, PLAIN_PREFIX + name) for name in _METHODS]
        reply = runner.run(script)
        if not (handle := reply.word(library)):
            raise OpFailed(f"the phone cannot load the compiled code: {reply.text(cause)}")
        open, close, self._run, self._shape = map(reply.word, places)

        script, most_arguments = runner.script(), len(graph.inputs + graph.outputs) + limits.RANK
        words = script.put_words([0] * (1 + most_arguments))
        with script.attempt() as attempt:
            script.require("open", open, words, options.threads)
        reply = runner.run(script, keep=True)
        self._words = reply.block + words.offset
        self._arguments = self._words + WORD_BYTES
        releases = (close, self._words), (runner["free"], reply.block), (runner["dlclose"], handle)
        runner.release_with(self, releases)
        _check(reply, attempt)

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> tuple[list[Array], float]:
        runner, script = self.runner, self.runner.script()
        outputs = zip(self._largest, self._dtypes, strict=True)
        buffers = [script.returned(prod(dims) * dtype.itemsize) for dims, dtype in outputs]
        tensors = [*(script.put(array.tobytes()) for array in _given(inputs)), *buffers]
        addresses = script.put_words(tensors)
        script.call(runner["memcpy"], self._arguments, addresses, len(tensors) * WORD_BYTES)
        with script.attempt() as attempt:
            with runner.timing(script) as times:
                script.require("run", self._run, self._words)
            places = self._ask_shapes(script, len(inputs)) if self._is_open else []
        _check(reply := runner.run(script, clock.remaining(with_grace=True)), attempt)
        shapes = [reply.unpack(place, f"{rank}i") for place, rank in places] or self._largest
        return list(map(reply.array, buffers, shapes, self._dtypes)), elapsed(reply, times)

    def _ask_shapes(self, script: Script, inputs: int) -> list[tuple[Place, int]]:
        """Where each output's extents will be, and its rank. Outputs are numbered after inputs."""
        places = [(script.returned(4 * rank), rank) for rank in map(len, self._largest)]
        for number, (place, rank) in enumerate(places, inputs):
            script.require("shape", self._shape, self._words, number)
            script.call(self.runner["memcpy"], place, self._arguments, 4 * rank)
        return places


def _load_library(runner: Runner, script: Script, content: bytes) -> tuple[Place, Place]:
    """Through a file that is removed in the same script, so that none is ever left behind."""
    path = script.put_text("./model-XXXXXX")  # the runner works in our folder
    file = Stored(script.evaluate(runner["mkstemp"], path))
    script.call(runner["write"], file, script.put(content), len(content))
    script.call(runner["close"], file)
    loaded = runner.load_library(script, path)
    script.call(runner["unlink"], path)
    return loaded


def _given(inputs: Sequence[Array | None]) -> list[Array]:
    if len(given := [array for array in inputs if array is not None]) < len(inputs):
        raise omitted_input()
    return given


def _check(reply: Reply, attempt: Attempt) -> None:
    status = reply.int32(attempt.outcome)
    if status == ResultCode.OUT_OF_MEMORY:
        raise OutOfMemory("the phone has too little memory for the model")
    if status == ResultCode.MISSED_DEADLINE_TRANSIENT:
        most = limits.DEFAULT_LIBRARY_ITERATIONS
        raise MissedDeadline(f"the loop did not end within {most:,} iterations")
    if status:
        raise OpFailed("the data breaks a rule of an operation", "nnapi-reference says which")
