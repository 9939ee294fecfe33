"""Running any part of a model, to see its intermediate tensors."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nncli.devices.discovery import Device
from nncli.graph import Extractor
from nncli.model import Array, Graph, Model
from nncli.runtime import CompiledModel

Devices = list[Device] | None  # None lets the runtime choose
Trace = Mapping[int, Array | None]  # stored values by operand index; None is an omitted input
# Runs some operations: takes the values that they read, and gives those that they write.
Probe = Callable[[Trace], dict[int, Array]]


@dataclass(frozen=True)
class Tracer:
    """Compiles parts of one valid model, all in the same way."""

    model: Model
    compile: Callable[[Model, Devices], CompiledModel]
    timeout: float | None = None
    loop_timeout: float | None = None
    _extractors: dict[Graph, Extractor] = field(default_factory=dict, init=False, repr=False)

    def unmodified(self, compiled: CompiledModel) -> Probe:
        return self._probe(compiled, self.model.main.inputs, self.model.main.outputs)

    def exposed(self, graph: Graph, devices: Devices) -> Probe:
        """The whole graph, with every result made an output."""
        return self.part(graph, range(len(graph.operations)), devices)

    def part(
        self, graph: Graph, indexes: Sequence[int], devices: Devices, expose: bool = True
    ) -> Probe:
        """Compiles some operations.

        Without `expose`, only the results that are read later are returned.
        """
        written = {i for index in indexes for i in graph.operations[index].outputs}
        part = self.extractor(graph).extract(indexes, written if expose else ())
        model = Model(part.graph, relaxed=self.model.relaxed)
        return self._probe(self.compile(model, devices), part.inputs, part.outputs)

    def extractor(self, graph: Graph) -> Extractor:
        if graph not in self._extractors:
            self._extractors[graph] = Extractor(graph)
        return self._extractors[graph]

    def trace(self, inputs: Sequence[Array | None], devices: Devices) -> Trace:
        """The main graph's inputs, and all that its operations write."""
        given = dict(zip(self.model.main.inputs, inputs, strict=True))
        return given | self.exposed(self.model.main, devices)(given)

    def _probe(
        self, compiled: CompiledModel, inputs: Sequence[int], outputs: Sequence[int]
    ) -> Probe:
        operands = list(compiled.model.outputs.values())

        def run(trace: Trace) -> dict[int, Array]:
            arrays = [trace[index] for index in inputs]
            results = compiled.run(arrays, timeout=self.timeout, loop_timeout=self.loop_timeout)
            return {
                index: np.atleast_1d(array) if operand.rank0 else array
                for index, operand, array in zip(outputs, operands, results.values(), strict=True)
            }

        return run


def result_in(trace: Trace, index: int) -> Array:
    array = trace[index]
    assert array is not None  # only an input can be omitted
    return array


def tensor_names(graph: Graph) -> dict[int, str]:
    """A different name for each input and result, by operand index, in execution order."""
    names = dict(zip(graph.inputs, graph.input_names, strict=True))
    outputs = dict(zip(graph.outputs, graph.output_names, strict=True))
    for operation in graph.operations:
        for index in operation.outputs:
            names[index] = outputs.get(index) or graph.operands[index].name or f"operand{index}"
    # Inputs and outputs choose first, so they keep the names that other commands use.
    uses = Counter(names.values())
    taken: set[str] = set()
    for index in dict.fromkeys([*graph.inputs, *graph.outputs, *names]):
        name = names[index]
        while name in taken or (name != names[index] and name in uses):
            name = f"{name}_{index}"
        names[index] = name
        taken.add(name)
    return names
