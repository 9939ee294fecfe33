"""Running a graph with the kernels of its operations' declarations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncli.devices.driver import Options, Refusal
from nncli.graph.schedule import CLOCK, Task, chain, require_memory
from nncli.model import Array, Graph, Lifetime, Operand, Operation
from nncli.ops import Catalog, Clock, Extension, Kernel, Op, Unknown, Violation, check
from nncli.ops.arguments import Parameter, Subgraph, Tensor
from nncli.ops.families.control_flow import ControlFlow, Runner
from nncli.ops.launch import launcher


def declaration_refusal(catalog: Catalog, graph: Graph, operation: Operation) -> Refusal | None:
    """Why the catalog's declaration does not accept an operation, if it does not."""
    try:
        violations = check(catalog.bind(graph, operation))
    except Violation as violation:
        violations = [violation]
    return next((Refusal(v.message, fix=v.fix) for v in violations), None)


class Interpreter:
    """A prepared graph. `subgraph_runner`, if given, takes over what IF and WHILE run."""

    def __init__(
        self,
        graph: Graph,
        options: Options,
        extensions: Iterable[Extension] = (),
        subgraph_runner: Callable[[Graph], Runner] | None = None,
    ) -> None:
        self._graph = graph
        self._max_memory = options.max_memory
        self._catalog = Catalog(extensions)
        self._subgraph_runner = subgraph_runner
        self._runners: dict[tuple[Graph, bool], Runner] = {}
        with np.errstate(all="ignore"):
            self._runner(graph)

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> list[Array]:
        with np.errstate(all="ignore"):
            some_omitted = any(array is None for array in inputs)
            outputs = self._runner(self._graph, late=some_omitted)(inputs, clock)
        # A kernel may return a view of an input or a constant.
        return [np.array(output, order="C") for output in outputs]

    def wrap(self, op: Op, kernel: Kernel) -> Kernel:
        """Lets a subclass change what an operation's kernel computes."""
        return kernel

    def _runner(self, graph: Graph, late: bool = False) -> Runner:
        if (graph, late) not in self._runners:
            tasks = [self._task(graph, index, late) for index in range(len(graph.operations))]
            self._runners[graph, late] = chain(graph, tasks, self._catalog, self._max_memory)
        return self._runners[graph, late]

    def _task(self, graph: Graph, index: int, late: bool) -> Task:
        operation = graph.operations[index]
        op = self._catalog.bind(graph, operation)
        lead = [CLOCK] if isinstance(op, ControlFlow) else []
        kernel = None if late else self._early_kernel(op)
        if kernel is None:
            kernel, inputs = self._late_kernel(op), list(operation.inputs)
        else:
            inputs = op.tensor_indexes
        place = graph.describe_operation(index)
        return Task(kernel, lead + inputs, operation.outputs, op.has_one_output(), place)

    def _kernel(self, op: Op) -> Kernel:
        for violation in check(op):
            raise violation
        sizes = (replace(r.operand, shape=r.stored_shape).nbytes or 0 for r in op.results)
        require_memory(sum(sizes) + op.scratch_bytes(), self._max_memory)
        if isinstance(op, ControlFlow):
            op.prepare = self._subgraph_runner or self._runner
            return op.kernel()
        return self.wrap(op, launcher(op))

    def _early_kernel(self, op: Op) -> Kernel | None:
        if op.pending or any(value and value.operand.dims is None for value in op.tensors):
            return None
        try:
            return self._kernel(op)
        except (Unknown, Violation):
            return None  # the run reports it, if it gets this far

    def _late_kernel(self, op: Op) -> Kernel:
        """A kernel for shapes or parameters that are known only at run time.

        It is rebuilt when they change.
        """
        lead = int(isinstance(op, ControlFlow))
        arguments = op.match.inputs
        tensors = [i for i, argument in enumerate(arguments) if isinstance(argument, Tensor)]
        parameters = [i for i, argument in enumerate(arguments) if isinstance(argument, Parameter)]
        bound: dict[object, Kernel] = {}

        def run(*values: Any) -> Any:
            arrays = values[lead:]
            key = (
                *[None if array is None else array.shape for array in arrays],
                *[arrays[i].tobytes() for i in parameters if arrays[i] is not None],
            )
            kernel = bound.get(key)
            if kernel is None:
                inputs = [
                    as_in_run(*pair, array) for pair, array in zip(op.given, arrays, strict=True)
                ]
                kernel = self._kernel(op.with_inputs(inputs))
                bound.clear()
                bound[key] = kernel
            return kernel(*values[:lead], *[arrays[i] for i in tensors])

        return run


def as_in_run(argument: object, operand: Operand, array: Array | None) -> Operand:
    """The operand as it turns out to be in this run."""
    if isinstance(argument, Subgraph) or operand.data is not None:
        return operand
    if array is None:
        return replace(operand, lifetime=Lifetime.NO_VALUE)
    if isinstance(argument, Parameter):
        return operand.holding(array)
    return replace(operand, shape=array.shape, lifetime=Lifetime.TEMPORARY_VARIABLE)
