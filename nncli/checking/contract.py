"""Checking that a driver keeps the promises of the driver interface, apart from its arithmetic.

Every run is checked for changed inputs, and for outputs that are not new arrays. `audit` then
repeats a prepared graph's first run with other inputs, from two threads, and after preparing
another graph. Those results are compared with the driver's own, so a difference in rounding is
never reported as a broken promise.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from nncli.checking.extensions import has_reference
from nncli.checking.tolerance import Mismatch, Tolerance, mismatch, peak
from nncli.devices import Driver, Interpreter, Options, Prepared, Refusal
from nncli.devices.blame import DRIVER_LOST
from nncli.devices.discovery import DeviceSource
from nncli.devices.driver import KEEPS_INPUTS, broken_promise, support_of, wrapped_capabilities
from nncli.devices.reference import is_reference
from nncli.errors import BrokenPromise, Disconnected, NnapiError, as_nnapi_error
from nncli.graph.extraction import Extractor
from nncli.model import Array, Graph, Operand, OperandType
from nncli.ops import Clock, Trait, has_trait
from nncli.runtime import CompiledModel, Planner
from nncli.runtime.workers.isolation import IsolatedPrepared

Inputs = Sequence[Array | None]

NEW_OUTPUTS = "run must return new arrays"
STATELESS = "a run must not depend on earlier runs"
INDEPENDENT = "prepared graphs must not affect each other"
THREAD_SAFE = "run must allow several threads to call it at once"

# How far two runs of one driver may differ, as a share of a float tensor's largest value.
FLOAT32_NOISE, FLOAT16_NOISE = 1e-4, 1e-2
TRIAL_LOOP_SECONDS = 0.1  # other inputs may keep a loop from ending
FEWEST_PAUSES, MOST_PAUSES, PAUSING_SECONDS = 3, 12, 0.003
# How long to wait for the other thread, which may be blocked by the driver's own lock.
LEAST_WAIT_SECONDS = 0.01
# Preparing is slow, so only this many of a driver's graphs are checked against a second graph.
INDEPENDENCE_CHECKS = 8
UNTRACED = ("numpy", "nncli.ops", "nncli.model", "nncli.checking", "nncli.devices.remote")


def open_checked(device: DeviceSource) -> Driver:
    driver = device.load()
    return driver if is_reference(driver) else CheckedDriver(driver)


def require_answers(planner: Planner) -> None:
    """Raises if a driver's `supports` failed. A plain run would only count that as a refusal."""
    for device, (place, reason) in planner.failed_queries().items():
        error = broken_promise("supports must answer for every operation", reason)
        error.locate(f"{device}, at {place}")
        raise error


def audit(compiled: CompiledModel) -> None:
    """After a run, raises `BrokenPromise` for the first promise that a checked driver breaks."""
    for step in compiled.steps.values():
        try:
            if isinstance(step.prepared, IsolatedPrepared):
                step.prepared.apply(_audit)
            else:
                _audit(step.prepared)
        except NnapiError as error:
            if isinstance(error, DRIVER_LOST):
                error.locate("its first run worked, but not later runs or two at once")
            error.locate(step.device)
            raise


def _audit(prepared: Prepared) -> None:
    if isinstance(prepared, _CheckedPrepared):
        prepared.audit()


class CheckedDriver:
    """Wraps a driver to check each run."""

    def __init__(self, driver: Driver) -> None:
        self.__wrapped__ = driver
        self.info, self.capabilities = driver.info, wrapped_capabilities(driver)
        self.independence_checks_left = INDEPENDENCE_CHECKS

    def supports(self, graph: Graph, relaxed: bool = False) -> list[Refusal | None]:
        return support_of(self.__wrapped__, graph, relaxed)

    def prepare(self, graph: Graph, options: Options) -> Prepared:
        return _CheckedPrepared(self, graph, options)


class _CheckedPrepared:
    def __init__(self, checked: CheckedDriver, graph: Graph, options: Options) -> None:
        self._checked, self._driver = checked, checked.__wrapped__
        self._graph, self._options = graph, options
        self._prepared = self._driver.prepare(graph, options)
        # The very arrays that two runs returned, kept alive so that no new one has their address.
        # A driver that takes turns among several buffers comes back to those of its first run.
        self._first_returned: Sequence[Array] = ()
        self._last_returned: Sequence[Array] = ()
        self._first_run: tuple[Inputs, list[Array]] | None = None

    def run(self, inputs: Inputs, clock: Clock) -> Sequence[Array]:
        outputs = self._run_on(_copies(inputs), inputs, clock)
        if not _are_arrays(outputs):
            return outputs
        copies = _copies(outputs)  # so that only the driver can change the arrays that it returned
        if self._first_run is None:
            self._first_run, self._first_returned = (_copies(inputs), copies[:]), outputs[:]
        return copies

    def _run_on(self, given: Inputs, originals: Inputs, clock: Clock) -> Sequence[Array]:
        outputs = self._prepared.run(given, clock)
        for name, array, original in zip(self._graph.input_names, given, originals, strict=True):
            if original is not None and not _is_unchanged(array, original):
                raise broken_promise(KEEPS_INPUTS, f'it wrote into "{name}"')
        if _are_arrays(outputs):  # otherwise the runtime reports what they are
            self._require_new(outputs, given)
            self._last_returned = outputs[:]
        return outputs

    def _require_new(self, outputs: Sequence[Array], inputs: Inputs) -> None:
        graph = self._graph
        constants = [np.frombuffer(o.data, np.uint8) for o in graph.operands if o.data]
        earlier = [*self._first_returned, *self._last_returned]
        others = {"an input": inputs, "a constant": constants, "an earlier output": earlier}
        named = list(zip(graph.output_names, outputs, strict=False))
        for name, output in named:
            for what, arrays in others.items():
                if any(array is not None and np.shares_memory(output, array) for array in arrays):
                    raise broken_promise(NEW_OUTPUTS, f'"{name}" shares its memory with {what}')
        for (name, output), (other, array) in combinations(named, 2):
            if np.shares_memory(output, array):
                raise broken_promise(NEW_OUTPUTS, f'"{name}" shares its memory with "{other}"')

    def audit(self) -> None:
        if self._first_run is None:
            return  # it lies in a branch that did not run
        inputs, outputs = self._first_run
        buffers, other_inputs, other_outputs = self._run_on_other_inputs(inputs, outputs)
        # Put the first values back into the same arrays, to catch a driver that caches by address.
        for buffer, array in zip(buffers, inputs, strict=True):
            if buffer is not None:
                buffer[...] = array
        start = perf_counter()
        self._repeat(buffers, inputs, outputs, STATELESS, "a later run on the same inputs")
        seconds = perf_counter() - start
        for name, returned, copy in zip(
            self._graph.output_names, self._first_returned, outputs, strict=False
        ):
            if not _is_unchanged(returned, copy):
                raise broken_promise(NEW_OUTPUTS, f'it changed "{name}" after it had returned it')
        self._run_on_two_threads([(inputs, outputs), (other_inputs, other_outputs)], seconds)
        self._run_beside_another_graph(inputs, outputs)

    def _repeat(
        self, given: Inputs, inputs: Inputs, expected: list[Array], promise: str, which: str
    ) -> None:
        """Runs again on `given`, which holds the values of `inputs`."""
        try:
            outputs = self._run_on(given, inputs, Clock())
        except (BrokenPromise, Disconnected):
            raise
        except Exception as error:
            raise broken_promise(promise, f"{which} failed: {as_nnapi_error(error)}") from error
        self._require_alike(outputs, expected, promise, f"in {which}")

    def _run_beside_another_graph(self, inputs: Inputs, outputs: list[Array]) -> None:
        """Catches a driver that keeps a graph's code or weights where the next graph's go too."""
        if not self._checked.independence_checks_left:
            return
        try:
            other = _another_graph(self._graph)
            if other is None or any(support_of(self._driver, other, self._options.relaxed)):
                return
            kept_alive = self._driver.prepare(other, replace(self._options, cache=None))
        except Disconnected:
            raise
        except Exception:
            return  # a failure to prepare belongs to that graph, and not to this one
        which = "a run after another graph was prepared"
        self._repeat(_copies(inputs), inputs, outputs, INDEPENDENT, which)
        self._checked.independence_checks_left -= 1
        del kept_alive

    def _run_on_other_inputs(
        self, inputs: Inputs, outputs: list[Array]
    ) -> tuple[Inputs, Inputs, list[Array]]:
        """Runs on different inputs. Gives the arrays passed in, their values and the outputs.

        If the different inputs turn out to be invalid, the first inputs are used again.
        """
        graph, extensions = self._graph, self._driver.info.extensions
        varied, expected = _varied(graph, inputs), None
        buffers = _copies(varied)
        if has_reference(graph, extensions):
            try:
                reference = Interpreter(graph, self._options, extensions)
                expected = reference.run(varied, Clock(loop_timeout=TRIAL_LOOP_SECONDS))
            except NnapiError:
                return buffers, inputs, outputs

        failure, second = None, []
        try:
            second = _copies(self._run_on(buffers, varied, Clock()))
        except (BrokenPromise, Disconnected):
            raise
        except Exception as error:
            failure = as_nnapi_error(error)
        # Preparing again is slow, and needless if the second run agrees with the reference.
        if failure or expected is None or self._difference(second, expected):
            try:
                fresh = self._driver.prepare(graph, self._options).run(_copies(varied), Clock())
            except Disconnected:
                raise
            except Exception:
                return buffers, inputs, outputs
            if failure:
                raise broken_promise(STATELESS, f"its second run failed: {failure}")
            self._require_alike(second, fresh, STATELESS, "in its second run, and not in a first")
        return buffers, varied, second

    def _run_on_two_threads(self, runs: list[tuple[Inputs, list[Array]]], seconds: float) -> None:
        def runner(inputs: Inputs, expected: list[Array]) -> Callable[[], None]:
            which = "a run that overlapped another thread's"
            return lambda: self._repeat(_copies(inputs), inputs, expected, THREAD_SAFE, which)

        first, second = (runner(*run) for run in runs)
        _run_interleaved(first, second, seconds)
        _run_at_once(first, second)

    def _require_alike(
        self, actual: Sequence[Array], expected: Sequence[Array], promise: str, when: str
    ) -> None:
        if found := self._difference(actual, expected):
            raise broken_promise(promise, f'"{found[0]}" differs {when}: {found[1].message}')

    def _difference(
        self, actual: Sequence[Array], expected: Sequence[Array]
    ) -> tuple[str, Mismatch] | None:
        graph = self._graph
        operations = [operation for member in graph.family() for operation in member.operations]
        if any(has_trait(operation.type, Trait.RANDOM) for operation in operations):
            return None
        # An LSTM's scratch output may hold anything.
        scratch = {o.outputs[0] for o in graph.operations if o.type == "LSTM"}
        edges = zip(graph.outputs, graph.output_names, actual, expected, strict=False)
        for index, name, array, wanted in edges:
            if index in scratch or wanted.dtype.kind not in "biuf" or _is_unchanged(array, wanted):
                continue
            if found := mismatch(array, wanted, Tolerance(self._noise(wanted), 0)):
                return name, found
        return None

    def _noise(self, output: Array) -> float:
        """How far two runs may differ, if the driver's order of summation varies between them."""
        if output.dtype.kind != "f":
            return float(output.dtype.kind != "b" and not self._driver.info.exact)
        in_halves = self._options.relaxed or output.itemsize == 2
        return peak(output) * (FLOAT16_NOISE if in_halves else FLOAT32_NOISE)


def _are_arrays(outputs: object) -> bool:
    return isinstance(outputs, list | tuple) and all(isinstance(o, np.ndarray) for o in outputs)


def _copies(arrays: Inputs) -> list[Any]:
    return [None if array is None else np.array(array, order="C") for array in arrays]


def _is_unchanged(array: Array | None, original: Array) -> bool:
    if array is None or (array.shape, array.dtype) != (original.shape, original.dtype):
        return False
    return array.tobytes() == original.tobytes()


def _vary(array: Array) -> Array:
    """Makes different values of about the same range."""
    rolled = np.roll(array, 1)
    if not _is_unchanged(rolled, array):
        return rolled
    if array.dtype.kind == "f":
        return np.asarray(array + 1, array.dtype)
    return np.asarray(array ^ array.dtype.type(32 if array.itemsize == 1 else 1))


def _is_weight(operand: Operand) -> bool:
    if operand.data is None or not isinstance(operand.type, OperandType) or not operand.shape:
        return False
    return operand.quantized or operand.type.dtype.kind == "f"


def _another_graph(graph: Graph) -> Graph | None:
    """The graph's first operation alone, with other weights; None if that is the same graph."""
    part = Extractor(graph).extract([0], graph.operations[0].outputs).graph
    if len(graph.operations) == 1 and not any(map(_is_weight, part.operands)):
        return None
    operands = (o.holding(_vary(o.value())) if _is_weight(o) else o for o in part.operands)
    return replace(part, operands=tuple(operands))


def _varied(graph: Graph, inputs: Inputs) -> Inputs:
    """Makes different inputs. Integers often control the graph, so they are a last resort."""
    present = {n: a for n, a in enumerate(inputs) if a is not None and a.dtype.kind in "biuf"}
    operands = graph.select(graph.inputs)
    tensors = [n for n, array in present.items() if array.ndim]
    data = [n for n in tensors if present[n].dtype.kind == "f" or operands[n].quantized]
    return [_vary(present[n]) if n in (data or present) else a for n, a in enumerate(inputs)]


class _Thread(threading.Thread):
    """`finish` raises what the function raised."""

    def __init__(self, function: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._function = function
        self._error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            self._function()
        except Exception as error:
            self._error = error

    def finish(self) -> None:
        self.join()
        if self._error is not None:
            raise self._error


def _run_interleaved(first: Callable[[], None], second: Callable[[], None], seconds: float) -> None:
    """Pauses `first` at lines spread over its Python code, and runs `second` in each pause.

    Left to themselves, Python's threads would hardly ever switch within so short a run.
    """
    visited: list[_Line] = []
    _trace_lines(first, visited.append)
    # Pause in a plug-in's own lines, and not in those of nncli's interpreter, which it may call.
    own = [line for line in visited if not line.module.startswith("nncli.")] or visited
    lines = list(dict.fromkeys(own))
    count = int(np.clip(PAUSING_SECONDS / seconds, FEWEST_PAUSES, MOST_PAUSES))
    pauses = {lines[len(lines) * n // (count + 1)] for n in range(1, count + 1) if lines}
    threads: list[_Thread] = []

    def pause(line: _Line) -> None:
        if line in pauses and not (threads and threads[-1].is_alive()):
            pauses.remove(line)
            threads.append(_Thread(second))
            threads[-1].join(LEAST_WAIT_SECONDS + 2 * seconds)

    try:
        _trace_lines(first, pause)
    finally:
        for thread in threads:
            thread.finish()


class _Line(NamedTuple):
    module: str
    number: int


def _trace_lines(function: Callable[[], None], on_line: Callable[[_Line], None]) -> None:
    """Calls `on_line` before each line of the driver's code."""

    def trace(frame: FrameType, event: str, _: object) -> Any:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(UNTRACED) or module.partition(".")[0] in sys.stdlib_module_names:
            return None
        if event == "line":
            on_line(_Line(module, frame.f_lineno))
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(previous)


def _run_at_once(first: Callable[[], None], second: Callable[[], None]) -> None:
    """Starts both functions together, to find a race in native code, which cannot be paused."""
    barrier = threading.Barrier(2)

    def after_barrier(function: Callable[[], None]) -> None:
        barrier.wait()
        function()

    thread = _Thread(lambda: after_barrier(second))
    try:
        after_barrier(first)
    finally:
        thread.finish()
