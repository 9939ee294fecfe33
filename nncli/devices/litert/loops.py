"""Running WHILE on LiteRT, which has no way to stop a loop at NNAPI's timeout.

The loop itself is stepped through here, and all that is in it and around it runs on LiteRT.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby

from nncli.convert.tflite.format.schema import EXTENSION
from nncli.devices.driver import Options, Prepared
from nncli.devices.interpreter import Interpreter
from nncli.graph import Extractor
from nncli.graph.schedule import CLOCK, Task, chain
from nncli.model import Array, Graph
from nncli.ops import Catalog, Clock
from nncli.ops.families.control_flow import Runner


class Stepped:
    """`session` prepares a graph that has no loop."""

    def __init__(self, main: Graph, options: Options, session: Callable[[Graph], Prepared]) -> None:
        self._options = options
        self._session = session
        self._looping: set[Graph] = set()
        for graph in main.family():
            if any(self._loops(graph, index) for index in range(len(graph.operations))):
                self._looping.add(graph)
        self._runner = cache(self._new_runner)
        self._run = self._runner(main)

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
        return self._run(inputs, clock)

    def _loops(self, graph: Graph, index: int) -> bool:
        operation = graph.operations[index]
        return operation.type == "WHILE" or not self._looping.isdisjoint(graph.branches(operation))

    def _new_runner(self, graph: Graph) -> Runner:
        if graph not in self._looping:
            return self._session(graph).run
        extractor, tasks = Extractor(graph), []
        for loops, run in groupby(range(len(graph.operations)), lambda i: self._loops(graph, i)):
            part = extractor.extract(list(run))
            if loops:
                prepared: Prepared = Interpreter(
                    part.graph, self._options, [EXTENSION], self._runner
                )
            else:
                prepared = self._session(part.graph)
            tasks.append(Task(_caller(prepared), (CLOCK, *part.inputs), part.outputs, False))
        return chain(graph, tasks, Catalog([EXTENSION]), self._options.max_memory)


def _caller(prepared: Prepared) -> Callable[..., Sequence[Array]]:
    return lambda clock, *inputs: prepared.run(inputs, clock)
