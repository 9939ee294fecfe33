"""Running an artifact: from several threads at once, within time limits, and step by step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from time import monotonic, perf_counter

import numpy as np

from nncli.compiler.image import MEASURED, PAUSED, Header, Host, StepWord
from nncli.devices.driver import Options
from nncli.devices.interpreter import Interpreter
from nncli.devices.jit.artifact import Artifact
from nncli.devices.jit.loader import load
from nncli.devices.jit.pages import zeroed
from nncli.devices.jit.resizer import Resizer, Unfit
from nncli.devices.jit.workspace import Tensors, Workspace, omitted_input
from nncli.errors import OpFailed, warn
from nncli.graph.extraction import with_input_shapes
from nncli.model import Array, Graph
from nncli.ops import Clock

CYCLES_BETWEEN_PAUSES = 30_000_000
"""A pause lets Python look at the clock, and act on Ctrl-C. This is about 10 ms."""

_copy: Callable[[Array], Array] = np.ndarray.copy


class JitPrepared:
    def __init__(self, artifact: Artifact, graph: Graph, options: Options) -> None:
        self._graph = graph
        self._options = options
        self._artifact = artifact
        self._code = load(artifact.kernels), load(artifact.runtime)
        self._idle = [self._new_workspace()]

    def _new_workspace(self) -> Workspace:
        graph, artifact = self._graph, self._artifact
        tensors = Tensors(graph.select(graph.inputs)), Tensors(graph.select(graph.outputs))
        memory = zeroed(artifact.workspace_bytes)
        workspace = Workspace(
            *self._code, artifact.data, memory, tensors, self._options.threads, artifact.is_open
        )
        if artifact.is_open:
            workspace.resizer = Resizer(workspace, artifact, graph, self._options.max_memory)
        workspace.host[Host.BUDGET] = CYCLES_BETWEEN_PAUSES
        return workspace

    def _begin(self, inputs: Sequence[Array | None]) -> Workspace:
        """A workspace that is ready to run. One that an exception leaves is never used again."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        for number, staging in workspace.inputs.staged:
            if (array := inputs[number]) is None:
                raise omitted_input()
            staging[...] = array
        if workspace.has_large_tensors:
            workspace.bind_large_tensors(inputs)
        if workspace.resizer:
            workspace.resizer.start(inputs)
        return workspace

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> list[Array]:
        # Some models run in microseconds, so every Python operation on this path counts.
        try:
            workspace = self._begin(inputs)
            if status := workspace.run(*workspace.arguments):
                watch = _LoopWatch(self._artifact, workspace, clock)
                while _may_go_on(status, workspace):
                    watch.check()
                    status = workspace.resume(*workspace.arguments)
                if status:
                    self._explain_failure(inputs, clock)
        except Unfit:
            # Either the shapes break a rule, which the reference names, or the code did not foresee
            # them, as when an open extent broadcasts or a sequence is empty.
            results = self._reference.run(inputs, clock)
            warn("the slower reference ran these shapes, which cpu-jit's code did not foresee")
            return results
        outputs = [*map(_copy, workspace.staged_outputs)]
        while workspace.large_outputs:
            outputs.insert(*workspace.large_outputs.pop())
        self._idle.append(workspace)
        return outputs

    @cached_property
    def _reference(self) -> Interpreter:
        return Interpreter(self._graph, self._options)

    def _explain_failure(self, inputs: Sequence[Array | None], clock: Clock) -> None:
        """Compiled code knows only that the data broke a rule. The reference says which."""
        self._reference.run(inputs, clock)
        raise OpFailed("an index is out of range")

    def profile(
        self, inputs: Sequence[Array | None], clock: Clock
    ) -> list[tuple[tuple[int, ...], float]]:
        """The seconds that each group of fused operations takes in one run."""
        workspace = self._begin(inputs)
        watch = _LoopWatch(self._artifact, workspace, clock)
        seconds: dict[tuple[int, ...], float] = {}
        workspace.host[Host.BUDGET] = -1  # pauses before the first step
        status = workspace.run(*workspace.arguments)
        workspace.host[Host.BUDGET] = 0  # and then after each
        while _may_go_on(status, workspace):
            watch.check()
            origins = self._artifact.origins[workspace.header[Header.POSITION]]
            start = perf_counter()
            status = workspace.resume(*workspace.arguments)
            seconds[origins] = seconds.get(origins, 0.0) + perf_counter() - start
        workspace.host[Host.BUDGET] = CYCLES_BETWEEN_PAUSES
        workspace.large_outputs.clear()
        self._idle.append(workspace)
        return list(seconds.items())


class PreparedByRank:
    """A part of a model that does not declare an input's rank, which the whole model implies."""

    def __init__(self, graph: Graph, prepare: Callable[[Graph], JitPrepared]) -> None:
        self._for_shapes = cache(lambda shapes: prepare(with_input_shapes(graph, shapes)))

    def _prepared(self, inputs: Sequence[Array | None]) -> JitPrepared:
        return self._for_shapes(tuple(None if x is None else (None,) * x.ndim for x in inputs))

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> list[Array]:
        return self._prepared(inputs).run(inputs, clock)

    def profile(
        self, inputs: Sequence[Array | None], clock: Clock
    ) -> list[tuple[tuple[int, ...], float]]:
        return self._prepared(inputs).profile(inputs, clock)


def _may_go_on(status: int, workspace: Workspace) -> bool:
    if status == MEASURED and workspace.resizer:
        workspace.resizer.update()
    return status in (PAUSED, MEASURED)


class _LoopWatch:
    """Enforces the time limits at each pause of one run.

    How often a loop has ended tells one entry into it from the next.
    """

    def __init__(self, artifact: Artifact, workspace: Workspace, clock: Clock) -> None:
        self._clock = clock
        self._workspace = workspace
        self._loops = artifact.loops
        self._deadlines: dict[int, tuple[int, float]] = {}

    def check(self) -> None:
        self._clock.check()
        for top, exit_jump, bottom in self._loops:
            if top <= self._workspace.header[Header.POSITION] <= bottom:
                entry = int(self._workspace.steps[exit_jump, StepWord.TIMES_TAKEN])
                known_entry, deadline = self._deadlines.get(top, (-1, 0.0))
                if entry != known_entry:
                    self._deadlines[top] = entry, self._clock.loop_deadline()
                elif monotonic() > deadline:
                    raise self._clock.loop_expired()
