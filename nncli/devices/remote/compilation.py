"""A graph that a real NNAPI has compiled for one device, and its executions."""

import math
import operator
from collections.abc import Sequence

from nncli import limits
from nncli.devices.c_interface import NANOSECONDS, PREFERENCES
from nncli.devices.driver import KEEPS_INPUTS, Options, broken_promise
from nncli.devices.remote.library import Library
from nncli.devices.remote.models import ModelCalls, with_an_input
from nncli.devices.remote.runner import elapsed
from nncli.devices.remote.script import Argument, Place, Reply, Script, Stored
from nncli.errors import OpFailed, ResultCode
from nncli.graph.schedule import require_memory
from nncli.model import Array, Dims, FeatureLevel, Graph, Operand
from nncli.ops import Catalog, Clock

FIRST_CAPACITY = 16 << 10  # for an output of unknown size


class Compilation:
    def __init__(
        self, library: Library, device: int, graph: Graph, options: Options, catalog: Catalog
    ) -> None:
        self.runner, self._library, self._catalog = library.runner, library, catalog
        self._graph, self._constant_inputs = with_an_input(graph, catalog)
        self._max_memory = options.max_memory
        self._outputs = graph.select(graph.outputs)
        self._capacities = [
            self._nbytes(y, y.dims or ()) if _has_size(y) else FIRST_CAPACITY for y in self._outputs
        ]

        script = self.runner.script()
        models, handle = ModelCalls(library, script), script.returned()
        with script.attempt() as attempt:
            model, devices = models.add(self._graph, options.relaxed), script.put_words([device])
            library.call(script, "Compilation_createForDevices", model, devices, 1, handle)
            preference = PREFERENCES.index(options.preference)
            library.call(script, "Compilation_setPreference", Stored(handle), preference)
            library.call(script, "Compilation_finish", Stored(handle))
        reply = self.runner.run(script, keep=True)  # NNAPI does not copy large constants
        self._handle, self._model = reply.word(handle), reply.word(model.place)
        releases = library.freeing("Compilation", [self._handle])
        releases += library.freeing("Model", [*map(reply.word, models.handles.values())][::-1])
        self.runner.release_with(self, [*releases, (self.runner["free"], reply.block)])
        library.check(reply, attempt)

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> tuple[list[Array], float]:
        """One round trip, or more if an output of unknown size needs more room than before."""
        while True:
            require_memory(sum(self._capacities), self._max_memory)
            if result := self._execute([*inputs, *self._constant_inputs], clock):
                return result

    def _execute(
        self, inputs: Sequence[Array | None], clock: Clock
    ) -> tuple[list[Array], float] | None:
        library, runner = self._library, self.runner
        script = runner.script()
        execution = Stored(script.scratch())
        buffers = [script.returned(capacity) for capacity in self._capacities]
        with script.attempt() as attempt:
            library.call(script, "Execution_create", self._handle, execution.place)
            copies = [self._set_input(script, execution, *each) for each in enumerate(inputs)]
            for index, room in enumerate(zip(buffers, self._capacities, strict=True)):
                library.call(script, "Execution_setOutput", execution, index, 0, *room)
            self._set_timeouts(script, execution, clock)
            with runner.timing(script) as times:
                library.call(script, "Execution_compute", execution)
        shapes = [self._ask_shape(script, execution, index) for index in range(len(buffers))]
        changes = [copy and script.evaluate(runner["memcmp"], *copy) for copy in copies]
        library.call(script, "Execution_free", execution)
        reply = runner.run(script, clock.remaining(with_grace=True))

        found = [
            _read_shape(reply, place) if place else output.dims or ()
            for output, place in zip(self._outputs, shapes, strict=True)
        ]
        is_short = reply.int32(attempt.outcome) == ResultCode.OUTPUT_INSUFFICIENT_SIZE
        if is_short and any(shapes):
            self._make_room(found)
            return None
        library.check(reply, attempt)
        for name, change in zip(self._graph.input_names, changes, strict=True):
            if change and reply.int32(change):
                raise broken_promise(KEEPS_INPUTS, f'it wrote into "{name}"')
        if not self._has_room_for(found):
            raise OpFailed("it reported success, and a shape that is larger than its buffer")
        dtypes = map(self._catalog.dtype, self._outputs)
        arrays = list(map(reply.array, buffers, found, dtypes))
        return arrays, elapsed(reply, times)

    def _set_input(
        self, script: Script, execution: Stored, index: int, array: Array | None
    ) -> tuple[Place, Place, int] | None:
        """Gives the buffer, a copy of it and their size, to tell whether the driver wrote to it."""
        if array is None:
            self._library.call(script, "Execution_setInput", execution, index, 0, 0, 0)
            return None
        if not array.size:
            raise OpFailed(f'"{self._graph.input_names[index]}" is empty, which NNAPI forbids')
        operand = self._graph.operands[self._graph.inputs[index]]
        type: Argument = 0
        if not _has_size(operand):
            type = ModelCalls(self._library, script).description(self._model, operand, array.shape)
        buffer, copy = script.put(array.tobytes()), script.scratch(array.nbytes)
        script.call(self.runner["memcpy"], copy, buffer, array.nbytes)
        self._library.call(
            script, "Execution_setInput", execution, index, type, buffer, array.nbytes
        )
        return buffer, copy, array.nbytes

    def _set_timeouts(self, script: Script, execution: Stored, clock: Clock) -> None:
        if self._library.feature_level < FeatureLevel.FL4:
            return
        timeouts = {"Timeout": clock.remaining(), "LoopTimeout": None}
        if self._graph.children:
            timeouts["LoopTimeout"] = clock.loop_timeout
        for name, seconds in timeouts.items():
            if seconds is not None:
                nanoseconds = max(round(seconds * NANOSECONDS), 1)  # 0 would mean none
                self._library.call(script, f"Execution_set{name}", execution, nanoseconds)

    def _ask_shape(self, script: Script, execution: Stored, index: int) -> Place | None:
        """Where the rank will be, and then the extents. These calls fail if room was lacking."""
        if _has_size(self._outputs[index]):
            return None
        place = script.returned(4 * (1 + limits.RANK))
        for what, result in (("Rank", place), ("Dimensions", place + 4)):
            function = self._library.function(f"Execution_getOutputOperand{what}")
            script.call(function, execution, index, result)
        return place

    def _make_room(self, shapes: Sequence[Dims]) -> None:
        """A driver that stops at the first output that does not fit need not tell any shape."""
        growth = 4 if self._has_room_for(shapes) else 1
        for index, (output, dims) in enumerate(zip(self._outputs, shapes, strict=True)):
            if not _has_size(output):
                needed = self._nbytes(output, dims)
                self._capacities[index] = max(needed, growth * self._capacities[index])

    def _has_room_for(self, shapes: Sequence[Dims]) -> bool:
        return all(map(operator.le, map(self._nbytes, self._outputs, shapes), self._capacities))

    def _nbytes(self, output: Operand, dims: Dims) -> int:
        return math.prod(dims) * self._catalog.dtype(output).itemsize


def _has_size(operand: Operand) -> bool:
    """NNAPI reads an extent of 0 as unknown."""
    return operand.dims is not None and all(operand.dims)


def _read_shape(reply: Reply, place: Place) -> Dims:
    return reply.unpack(place + 4, f"{min(reply.unpack(place, 'I')[0], limits.RANK)}I")
