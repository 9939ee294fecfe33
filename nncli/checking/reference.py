"""Running the reference, which is the side of a comparison that is correct by definition."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from nncli.checking.extensions import DECLARED_KERNELS, DeclaredKernels
from nncli.checking.tracing import Probe, Trace, Tracer
from nncli.devices import DeviceType, Driver, Interpreter, Options, Performance, Prepared, Refusal
from nncli.devices.discovery import Device, extension_sources, open_device
from nncli.devices.reference import REFERENCE
from nncli.errors import NnapiError, ProblemsFound, warn
from nncli.model import Array, ExtensionCode, Graph, Model, Place
from nncli.ops import Clock, Extension
from nncli.ops.families.control_flow import Runner
from nncli.runtime import Compiler
from nncli.runtime.planning.selection import Opener

ITERATIONS = 32  # how many iterations of a WHILE are compared operation by operation


class _StandIn:
    """A device that serves as the reference for extension operations that have no kernel."""

    def __init__(self, driver: Driver) -> None:
        self.info = replace(driver.info, type=DeviceType.CPU, performance=Performance())
        self.driver = driver

    def supports(self, graph: Graph) -> list[Refusal | None]:
        answers = zip(graph.operations, self.driver.supports(graph), strict=True)
        return [
            answer if isinstance(operation.type, ExtensionCode) else Refusal("it is standard")
            for operation, answer in answers
        ]

    def prepare(self, graph: Graph, options: Options) -> Prepared:
        return self.driver.prepare(graph, replace(options, relaxed=False, named=False))


def reference_devices(
    model: Model, tested: Sequence[Driver] = (), opener: Opener | None = None
) -> list[Device]:
    """The devices that together compute the correct result of a model.

    These are the reference, the kernels that extensions declare, and a stand-in device for each
    extension that declares none. A device that a plain run would use is preferred to one in
    `tested`.
    """
    used = set(model.used_extensions())
    if not used:
        return [REFERENCE]
    usual = []
    for source in extension_sources(used):
        try:
            usual.append((opener or open_device)(source.name))
        except NnapiError as error:
            warn(f"{error.message}; {error.fix}")
    stand_ins: dict[str, Driver] = {}
    declared: dict[str, Extension] = {}
    for driver in [*usual, *tested]:
        for extension in (each for each in driver.info.extensions if each.name in used):
            stand_ins.setdefault(driver.info.name, _StandIn(driver))
            if extension.operations:
                declared.setdefault(extension.name, extension)
    # All are CPUs of equal cost, so the earliest one that supports an operation gets it.
    return [DeclaredKernels(declared.values()), *stand_ins.values(), REFERENCE]


class _EnoughIterations(Exception):
    pass


class Reference:
    """The reference's run of a model on some inputs."""

    def __init__(
        self, tracer: Tracer, devices: list[Device], inputs: Sequence[Array | None]
    ) -> None:
        self.tracer = tracer
        self.devices = devices
        self.planner = Compiler().plan(tracer.model, devices)
        if problems := self.planner.unplaced():
            raise ProblemsFound("no device supports these operations", problems=problems)
        self.catalog = self.planner.selection.catalog
        self.inputs = inputs
        self.trace = tracer.trace(inputs, devices)

    def notes(self) -> list[str]:
        stand_ins = filter(None, self.planner.plan().devices - {REFERENCE, DECLARED_KERNELS})
        return [
            f"some extension operations have no reference, so {stand_in} stands in on those"
            for stand_in in sorted(stand_ins)
        ]

    def is_computed_by(self, driver: Driver, place: Place) -> bool:
        """Whether this very driver stands in for the reference on the operation."""
        graph = self.planner.model.graphs[place.subgraph]
        if isinstance(graph.operations[place.index].type, str):
            return False
        stand_in = self.planner.drivers.get(self.planner.plan(graph).chosen[place.index] or "")
        return isinstance(stand_in, _StandIn) and stand_in.driver.info == driver.info

    def runs_inside(self, graph: Graph, index: int, trace: Trace) -> dict[Graph, list[Trace]]:
        """Traces the first runs of each subgraph of an IF or WHILE."""
        runs: dict[Graph, list[Trace]] = defaultdict(list)

        @cache
        def probe(branch: Graph) -> Probe:
            return self.tracer.exposed(branch, self.devices)

        def recorder(branch: Graph) -> Runner:
            def run(inputs: Sequence[Array | None], _: Clock) -> list[Array]:
                if len(runs[branch]) == ITERATIONS:
                    raise _EnoughIterations
                given = dict(zip(branch.inputs, inputs, strict=True))
                written = probe(branch)(given)
                runs[branch].append(given | written)
                return [written[output] for output in branch.outputs]

            return run

        part = self.tracer.extractor(graph).extract([index])
        stepper = Interpreter(part.graph, Options(), self.catalog.extensions.values(), recorder)
        with suppress(_EnoughIterations):
            # The iteration count already bounds the loop. A timeout would also count compiling its
            # body.
            stepper.run([trace[i] for i in part.inputs], Clock(loop_timeout=float("inf")))
        return runs
