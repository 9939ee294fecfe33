"""Executions: buffers bound to a compilation's inputs and outputs, and the ways to run it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import monotonic_ns
from typing import Any, cast

import numpy as np

from nncli import limits
from nncli.capi import messages
from nncli.capi.abi import Handle, Pointer, UnexpectedNull, export, ffi, require_array
from nncli.capi.compilations import Compilation
from nncli.capi.events import Event
from nncli.capi.memory import DeviceTensor, Memory
from nncli.capi.operands import Port, byte_size, port_at, read_extents, read_operand
from nncli.devices.c_interface import NANOSECONDS
from nncli.errors import BadData, BadState, NnapiError, OpFailed, ResultCode
from nncli.model import Array, Dims, Shape, agree, format_shape, merge

DURATION_CODES = range(4)


class OutputTooSmall(NnapiError):
    code = ResultCode.OUTPUT_INSUFFICIENT_SIZE


@dataclass(slots=True)
class Binding:
    """The buffer of one input or output."""

    port: Port
    shape: Shape
    buffer: Any  # None if the argument is omitted
    array: Array | None  # a view of the buffer, if the shape is known
    tensor: DeviceTensor | None

    def read(self) -> Array | None:
        if self.tensor and not (self.tensor.is_written and self.tensor.operand.shape == self.shape):
            raise OpFailed(
                f"{self.port.label} is {format_shape(self.shape)}, "
                "but no such tensor has been written to its memory"
            )
        if self.array is not None and self.port.dtype.kind == "b":
            return np.asarray(self.array.view(np.uint8) != 0)  # any other byte is true too
        return self.array

    def write(self, result: Array) -> OutputTooSmall | None:
        shape = self.tensor.operand.shape if self.tensor else self.shape
        if result.shape != shape and not agree(shape, result.shape):
            raise OpFailed(
                f"{self.port.label} is {format_shape(result.shape)}, "
                f"but was set as {format_shape(shape)}"
            )
        if self.array is not None:
            self.array[...] = result
        elif result.nbytes <= len(self.buffer):
            np.ndarray(result.shape, result.dtype, self.buffer)[...] = result
        else:
            return OutputTooSmall(
                f"{self.port.label} is {format_shape(result.shape)} and takes "
                f"{result.nbytes:,} bytes, but its buffer has {len(self.buffer):,}"
            )
        return None


class Burst(Handle):
    """A burst, which makes nothing faster here. Its lock is held while an execution uses it."""

    noun = "burst"

    def __init__(self, compilation: Compilation) -> None:
        super().__init__()
        compilation.require_ready()
        self.compilation = compilation


class Execution(Handle):
    noun = "execution"

    def __init__(self, compilation: Compilation) -> None:
        super().__init__()
        compilation.require_ready()
        self._compilation = compilation
        self._model = model = compilation.model
        self._inputs: dict[int, Binding] = {}
        self._outputs: dict[int, Binding] = {}
        self._input_count, self._output_count = len(model.inputs), len(model.outputs)
        self._attributes: set[int] = set()
        self._timeout: float | None = None
        self._loop_timeout: float | None = None
        self._allows_padding = self._is_reusable = self._measures = False
        self._has_started = self.is_running = False
        # From the last computation: each output's shape and whether it fitted, and the time taken.
        self._results: list[tuple[Dims, OutputTooSmall | None]] | None = None
        self._duration: int | None = None

    @export("Execution_setInput")
    def set_input(self, index: int, type: Pointer, buffer: Pointer, length: int) -> None:
        content = self._content(buffer, length)
        port = port_at(self._model.inputs, index, "input")
        self._bind(self._inputs, index, port, type, content)

    @export("Execution_setOutput")
    def set_output(self, index: int, type: Pointer, buffer: Pointer, length: int) -> None:
        content = self._content(buffer, length)
        port = port_at(self._model.outputs, index, "output")
        self._bind(self._outputs, index, port, type, content)

    @export("Execution_setInputFromMemory")
    def set_input_from_memory(
        self, index: int, type: Pointer, memory: Memory, offset: int, length: int
    ) -> None:
        self._require_unstarted()
        port = port_at(self._model.inputs, index, "input")
        content = memory.region(offset, length, (self._compilation, port))
        self._bind(self._inputs, index, port, type, content, memory.tensor)

    @export("Execution_setOutputFromMemory")
    def set_output_from_memory(
        self, index: int, type: Pointer, memory: Memory, offset: int, length: int
    ) -> None:
        self._require_unstarted()
        port = port_at(self._model.outputs, index, "output")
        content = memory.region(offset, length, (self._compilation, port))
        if content.readonly:
            raise BadData(f"the memory of {port.label} was created without PROT_WRITE")
        self._bind(self._outputs, index, port, type, content, memory.tensor)

    def _content(self, buffer: Any, length: int) -> Any:
        require_array("the buffer", buffer, length)
        self._require_unstarted()
        if length > limits.OPERAND_BYTES:
            raise BadData(f"the length is {length:,}; the limit is {limits.OPERAND_BYTES:,}")
        return ffi.buffer(buffer, length) if length else None

    def _bind(
        self,
        bindings: dict[int, Binding],
        index: int,
        port: Port,
        type: Any,
        buffer: Any,
        tensor: DeviceTensor | None = None,
    ) -> None:
        shape = _shape_as_set(port, type) if type else port.operand.shape
        size = port.nbytes if shape == port.operand.shape else byte_size(shape, port.dtype)
        if size is None and buffer is not None and bindings is self._inputs:
            raise BadData(
                f"{port.label} is {format_shape(shape)}, but an input needs a full shape",
                "give its extents in the type argument",
            )
        if tensor and not agree(shape, tensor.operand.shape):
            raise BadData(
                f"{port.label} is {format_shape(shape)}, "
                f"but its memory is {format_shape(tensor.operand.shape)}"
            )
        if index in bindings:
            raise BadState(f"{port.label} is already set")
        array = None
        if size is not None and buffer is not None:
            length = len(buffer)
            if length < size or (length > size and not self._allows_padding):
                raise BadData(
                    f"{port.label} is {port.operand.type} {format_shape(shape)} and takes "
                    f"{size:,} bytes, but the length is {length:,}"
                )
            array = np.ndarray(cast(Dims, shape), port.dtype, buffer)
        bindings[index] = Binding(port, shape, buffer, array, tensor)

    @export("Execution_enableInputAndOutputPadding")
    def enable_padding(self, enable: bool) -> None:
        self._require_unstarted()
        if self._inputs or self._outputs:
            raise BadState("padding must be chosen before any input or output is set")
        self._allows_padding = enable

    @export("Execution_setReusable")
    def set_reusable(self, reusable: bool) -> None:
        self._require_unstarted()
        self._is_reusable = reusable

    @export("Execution_setMeasureTiming")
    def set_measure_timing(self, measure: bool) -> None:
        self._compilation.require_one_device()
        self._require_unstarted()
        self._measures = measure

    @export("Execution_setTimeout")
    def set_timeout(self, duration: int) -> None:
        self._compilation.require_one_device()
        self._require_unstarted()
        self._timeout = duration / NANOSECONDS or None

    @export("Execution_setLoopTimeout")
    def set_loop_timeout(self, duration: int) -> None:
        self._require_unstarted()
        self._loop_timeout = duration / NANOSECONDS

    @export("Execution_addExtensionAttribute")
    def add_extension_attribute(self, name: Pointer, code: int, data: Pointer, length: int) -> None:
        if length and not data:
            raise UnexpectedNull("the data")
        self._compilation.require_one_device()
        self._require_unstarted()
        self._compilation.add_attribute(self._attributes, name, code)

    @export("Execution_compute", locks=False)
    def compute(self) -> None:
        self._start()
        self._compute(self._timeout)

    @export("Execution_burstCompute", locks=False)
    def burst_compute(self, burst: Burst) -> None:
        if burst.compilation is not self._compilation:
            raise BadData("the burst and the execution come from different compilations")
        if not burst.lock.acquire(blocking=False):
            raise BadState("another execution is using the burst")
        try:
            self.compute()
        finally:
            burst.lock.release()

    @export("Execution_startCompute", locks=False)
    def start_compute(self, event: Pointer) -> None:
        self._start()
        with self._stopping_on_error():
            event[0] = Event(partial(self._compute, self._timeout)).new_handle()

    @export("Execution_startComputeWithDependencies", locks=False)
    def start_compute_with_dependencies(
        self, dependencies: Pointer, count: int, duration: int, event: Pointer
    ) -> None:
        if count and not dependencies:
            raise UnexpectedNull("dependencies")
        events = [Event.of(dependencies[position]) for position in range(count)]
        self._start()
        with self._stopping_on_error():
            if duration:
                self._compilation.require_one_device()
            for binding in self._outputs.values():
                if binding.array is None and binding.buffer is not None:
                    shape = format_shape(binding.shape)
                    raise BadData(f"{binding.port.label} is {shape}, but here needs a full shape")
            timeout = min(filter(None, [self._timeout, duration / NANOSECONDS]), default=None)
            event[0] = Event(partial(self._compute, timeout, events)).new_handle()

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.is_running = False
            raise

    def _start(self) -> None:
        """As in NNAPI, a start that fails still uses up an execution that is not reusable."""
        with self.lock:
            if self.is_running:
                raise BadState("the execution is already running")
            if self._has_started and not self._is_reusable:
                raise BadState(
                    "the execution has already run",
                    "create another, or call ANeuralNetworksExecution_setReusable first",
                )
            self._has_started = True
            self._results = self._duration = None
            if len(self._inputs) < self._input_count or len(self._outputs) < self._output_count:
                bound = [b.port for b in (*self._inputs.values(), *self._outputs.values())]
                ports = self._model.inputs + self._model.outputs
                raise BadData(f"{next(p for p in ports if p not in bound).label} is not set")
            self.is_running = True

    def _compute(self, timeout: float | None, dependencies: Sequence[Event] = ()) -> None:
        has_succeeded = False
        try:
            for position, event in enumerate(dependencies):
                if error := event.outcome():
                    raise OpFailed(f"dependency {position} failed: {error}")
            started = monotonic_ns()
            results = []
            for index, result in enumerate(self._run(timeout).values()):
                results.append((result.shape, self._outputs[index].write(result)))
            self._results = results
            for _, too_small in results:
                if too_small:
                    raise OutputTooSmall(too_small.message)
            self._duration = monotonic_ns() - started
            has_succeeded = True
        finally:
            for binding in self._outputs.values():
                if binding.tensor:
                    binding.tensor.is_written = has_succeeded
            self.is_running = False

    def _run(self, timeout: float | None) -> dict[str, Array]:
        for binding in self._outputs.values():
            if binding.buffer is None:
                raise OpFailed(f"{binding.port.label} is omitted, but an operation writes it")
        inputs = [self._inputs[index].read() for index in range(self._input_count)]
        recorder = self._model.recorder
        number = recorder.save_inputs(inputs) if recorder else None
        outputs = self._compilation.run(inputs, timeout, self._loop_timeout)
        if recorder and number:
            recorder.save_outputs(number, outputs)
        return outputs

    @export("Execution_getOutputOperandRank")
    def get_output_rank(self, index: int, rank: Pointer) -> None:
        shape, too_small = self._result(index)
        rank[0] = len(shape)
        if too_small:
            raise OutputTooSmall(too_small.message)

    @export("Execution_getOutputOperandDimensions")
    def get_output_dimensions(self, index: int, dimensions: Pointer) -> None:
        shape, too_small = self._result(index)
        if not shape:
            raise BadData(f"output {index} is a scalar, and has no dimensions")
        dimensions[0 : len(shape)] = shape
        if too_small:
            raise OutputTooSmall(too_small.message)

    def _result(self, index: int) -> tuple[Dims, OutputTooSmall | None]:
        if self.is_running or self._results is None:
            raise BadState("the execution has not completed, or has failed")
        port_at(self._model.outputs, index, "output")
        return self._results[index]

    @export("Execution_getDuration")
    def get_duration(self, code: int, duration: Pointer) -> None:
        if code not in DURATION_CODES:
            raise BadData(f"the duration code is {code}, but must be from 0 to 3")
        if self.is_running or self._duration is None:
            raise BadState("the execution has not completed, or has failed")
        if not self._measures:
            raise BadState("ANeuralNetworksExecution_setMeasureTiming was not called")
        duration[0] = self._duration

    def _require_unstarted(self) -> None:
        if self._has_started:
            raise BadState("the execution has started, and cannot be changed")


def _shape_as_set(port: Port, type: Any) -> Shape:
    """The shape that the program gives for an input or output.

    It may only fill in dimensions that the model left unknown.
    """
    declared = port.operand.shape
    if (type.code, type.scale, type.zero_point) != port.description:
        given = read_operand(type)
        if not port.has_warned:
            port.has_warned = True
            messages.show_warning(
                f"{port.label} is set as {given.type} with scale {given.scale:g} and zero point "
                f"{given.zero_point}, which NNAPI ignores: the model has {port.operand.type} "
                f"with scale {port.operand.scale:g} and zero point {port.operand.zero_point}"
            )
    shape = read_extents(type.extents, type.rank)
    if shape == declared or (shape is None and not declared):
        return declared
    if not agree(declared, shape) or merge(declared, shape) != shape:
        raise BadData(
            f"{port.label} is set as {format_shape(shape)}, "
            f"but the model declares {format_shape(declared)}"
        )
    return shape


@export("Execution_create", locks=False)
def create(compilation: Compilation, execution: Pointer) -> None:
    execution[0] = Execution(compilation).new_handle()


@export("Execution_free")
def free(execution: int) -> None:
    found = Execution.release(execution)
    if found and found.is_running:
        raise BadState("the execution is still running; wait for its event before freeing it")


@export("Burst_create")
def create_burst(compilation: Compilation, burst: Pointer) -> None:
    burst[0] = Burst(compilation).new_handle()


@export("Burst_free")
def free_burst(burst: int) -> None:
    Burst.release(burst)
