"""Preparing a planned model on its devices, and running it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from nncli import limits
from nncli.container.state import streaming
from nncli.devices import Interpreter, Options, Preference
from nncli.devices.driver import Capability
from nncli.devices.reference import REFERENCE
from nncli.errors import BadData, NnapiError, one_of, warn
from nncli.files import PathLike
from nncli.graph import Extractor
from nncli.graph.schedule import CLOCK, Task, chain
from nncli.graph.validation import require_model
from nncli.model import Array, Graph, Model
from nncli.ops import Clock
from nncli.ops.families.control_flow import Runner
from nncli.rewrite.resizing import is_dynamic, resized
from nncli.runtime.cache import open_cache
from nncli.runtime.execution.crossing import within_crossing_limits
from nncli.runtime.execution.guard import GuardedStep
from nncli.runtime.execution.inputs import InputBinder, Inputs
from nncli.runtime.execution.specialization import Pattern, Specializer, Variant
from nncli.runtime.execution.streaming import ModelStream
from nncli.runtime.planning.planner import Planner, Step
from nncli.runtime.planning.selection import Devices, Opener

_NO_TIMEOUT = Clock()


def compile(
    model: Model,
    devices: Devices = None,
    *,
    threads: int = 1,
    preference: Preference | str = Preference.FAST_SINGLE_ANSWER,
    cache: PathLike | bool = True,
    max_memory: int = limits.WORKING_MEMORY,
) -> "CompiledModel":
    """Validates, partitions and prepares a model.

    `devices` means exactly these, with no fallback; without it the runtime chooses. `cache` is
    a folder for compiled code, True for the user's cache folder, or False for none.
    """
    require_model(model)
    if threads < 1:
        raise BadData(f"threads is {threads}, but must be at least 1")
    preference = one_of(Preference, "preference", preference)
    return Compiler(threads, preference, cache, max_memory).compile(model, devices)


@dataclass(frozen=True)
class Compiler:
    """The one path from a model and settings to a plan and a compiled model."""

    threads: int = 1
    preference: Preference = Preference.FAST_SINGLE_ANSWER
    cache: PathLike | bool = False  # a folder, or True for the user's own
    max_memory: int = limits.WORKING_MEMORY
    opener: Opener | None = None  # stands in for `open_device`
    targets_first: bool = False  # see `Planner`

    def plan(self, model: Model, devices: Devices) -> Planner:
        store = open_cache(self.cache)
        return Planner(model, devices, self.preference, store, self.opener, self.targets_first)

    def prepare(self, planner: Planner) -> "CompiledModel":
        relaxed, store = planner.model.relaxed, open_cache(self.cache)
        named = not planner.selection.automatic
        options = Options(self.threads, self.preference, relaxed, self.max_memory, store, named)
        specializes = planner.selection.having(Capability.SPECIALIZING) and not self.targets_first
        gains = specializes and planner.model.main.has_open_inputs
        varies = gains or is_dynamic(planner.given.main)
        devices = planner.selection.drivers if named else None
        compile_for = partial(self._variant, planner.given, devices, options) if varies else None
        return CompiledModel(planner, options, compile_for, partial(self.compile, devices=devices))

    def _variant(
        self, general: Model, devices: Devices, options: Options, pattern: Pattern
    ) -> Variant:
        planner = self.plan(resized(general, pattern), devices)
        specializing = planner.selection.having(Capability.SPECIALIZING)
        chosen = (device for plan in planner.plan().family() for device in plan.chosen)
        uncompiled = sum(device not in specializing for device in chosen)
        return Variant(CompiledModel(planner, options).prepare_plan(), uncompiled)

    def compile(self, model: Model, devices: Devices) -> "CompiledModel":
        return self.prepare(self.plan(model, devices))


class CompiledModel:
    """A model that is ready to run, from any number of threads."""

    def __init__(
        self,
        planner: Planner,
        options: Options,
        compile_for: Callable[[Pattern], Variant] | None = None,
        compile_alike: "Callable[[Model], CompiledModel] | None" = None,
    ) -> None:
        """`compile_for` serves the shapes that the plan does not fix. One that leaves some open is
        then prepared only if its `steps` are asked for. `compile_alike` serves streams.
        """
        planner.require_complete()
        self.planner = planner
        self.model = planner.model
        self.plan = planner.plan()
        self.catalog = planner.selection.catalog
        self._steps: dict[tuple[Graph, Step], GuardedStep] = {}
        self.fallbacks: list[str] = []  # each device failure after which the reference took over
        self._options, self._compile_alike = options, compile_alike
        self._runners: dict[Graph, Runner] = {}

        main = self.model.main
        self._preparing = threading.Lock()
        inputs = planner.given.inputs.values()
        self._planned_shapes = [operand.shape for operand in inputs]
        self._specializer = compile_for and Specializer(
            tuple(x.open_shape for x in inputs), compile_for
        )
        self._is_sized = not planner.given.main.has_open_inputs
        if compile_for is None or self._is_sized:
            self._run = self.prepare_plan()
        self._bind = InputBinder(main, self.catalog, resizes=bool(compile_for)).bind
        self._numbered_names = list(enumerate(main.output_names))
        outputs = zip(main.output_names, main.select(main.outputs), strict=True)
        self._rank0 = [name for name, operand in outputs if operand.rank0]

    def prepare_plan(self) -> Runner:
        with self._preparing:
            for plan in self.plan.family():
                self._runner(plan.graph)
            return self._runners[self.model.main]

    @property
    def steps(self) -> dict[tuple[Graph, Step], GuardedStep]:
        self.prepare_plan()
        return self._steps

    def run(
        self, inputs: Inputs, *, timeout: float | None = None, loop_timeout: float | None = None
    ) -> dict[str, Array]:
        """Runs on stored values, given in order or by name.

        Timeouts are in seconds, and start once any code for these shapes has been compiled.
        """
        arrays = self._bind(inputs)
        # The binder passes a list on as it is only if its shapes are those of the plan.
        run = self._run if arrays is inputs or not self._specializer else self._runner_for(arrays)
        if timeout is None and loop_timeout is None:
            results = run(arrays, _NO_TIMEOUT)
        else:
            clock = Clock.starting_now(timeout, loop_timeout)
            results = run(arrays, clock)
            clock.check()
        outputs = {}
        for number, name in self._numbered_names:  # quicker than dict and zip, for so few
            outputs[name] = results[number]
        for name in self._rank0:
            outputs[name] = outputs[name].reshape(())
        return outputs

    def stream(self, feed: Mapping[str, str] | None = None) -> ModelStream:
        """Starts a sequence of runs, which keep the state of the file that the model came from.

        `feed` maps outputs to the inputs that they are in the next run.
        """
        compiled, initial = self._streaming
        return ModelStream(self.planner.given, self.catalog, compiled.run, initial, feed or {})

    @cached_property
    def _streaming(self) -> "tuple[CompiledModel, Sequence[Array]]":
        whole = streaming(self.planner.given)
        if not whole.initial:
            return self, ()
        assert self._compile_alike
        return self._compile_alike(whole.model), whole.initial

    def _runner_for(self, arrays: Sequence[Array | None]) -> Runner:
        assert self._specializer
        pairs = zip(arrays, self._planned_shapes, strict=True)
        if self._is_sized and all(x is None or x.shape == shape for x, shape in pairs):
            return self._run
        return self._specializer.runner_for(arrays)

    def _runner(self, graph: Graph) -> Runner:
        if graph not in self._runners:
            steps = self.planner.plan(graph).steps
            if len(steps) == 1 and _is_tight(graph):
                run = self._prepare(graph, steps[0], graph)
                self._runners[graph] = run if graph is self.model.main else _laid_out(run)
            else:
                extractor = Extractor(graph)
                tasks = [self._task(graph, step, extractor) for step in steps]
                self._runners[graph] = chain(graph, tasks, self.catalog, self._options.max_memory)
        return self._runners[graph]

    def _task(self, graph: Graph, step: Step, extractor: Extractor) -> Task:
        part = extractor.extract(step.operations)
        run = _laid_out(self._prepare(graph, step, part.graph))
        # Extension operations may come from a format in which empty tensors are common.
        if step.device and step.device != REFERENCE and not self.planner.has_extensions:
            run = within_crossing_limits(run, self.planner.drivers[step.device].info, graph, part)

        def call(clock: Clock, *inputs: Array | None) -> Sequence[Array]:
            return run(inputs, clock)

        return Task(call, (CLOCK, *part.inputs), part.outputs, returns_one=False)

    def _prepare(self, graph: Graph, step: Step, part: Graph) -> Runner:
        if step.branches:
            offered = self.catalog.extensions.values()
            return Interpreter(part, self._options, offered, self._runner).run
        assert step.device is not None
        may_fall_back = (
            self.planner.selection.automatic
            and step.device != REFERENCE
            and not Model(part).used_extensions()
        )
        report = partial(_report_fallback, self.fallbacks, step) if may_fall_back else None
        driver = self.planner.drivers[step.device]
        self._steps[graph, step] = GuardedStep(driver, part, self._options, self.catalog, report)
        return self._steps[graph, step].run


def _report_fallback(reported: list[str], step: Step, error: NnapiError) -> None:
    """It is no method, as a step that held its model would keep both from being freed at once."""
    count = len(step.operations)
    message = f"{error.message}; {REFERENCE} takes its {count} operation{'s' * (count != 1)}"
    if message not in reported:
        reported.append(message)
        warn(message)


def _laid_out(run: Runner) -> Runner:
    """Makes a step's inputs contiguous and aligned, as earlier steps may return views."""
    return lambda inputs, clock: run(
        [array if array is None else np.require(array, None, ["C", "A"]) for array in inputs], clock
    )


def _is_tight(graph: Graph) -> bool:
    """Whether the graph has no unused operand. If so, a driver can be given it unchanged."""
    used = {i for operation in graph.operations for i in operation.inputs + operation.outputs}
    return len(used) == len(graph.operands)
