"""What NNAPI does to a graph when it is finished: sort, trim and prune."""

from dataclasses import replace

from nncli.graph.extraction import COMPUTED, graph_of
from nncli.graph.operand_rules import check_operand
from nncli.graph.ordering import in_execution_order
from nncli.model import Graph, Operation
from nncli.ops import Violation, bind
from nncli.ops.checks import essential_input_count


def finish(graph: Graph) -> Graph:
    """Sorts the operations, and drops default trailing arguments and unused constants."""
    operations = [_without_defaults(graph, operation) for operation in in_execution_order(graph)]
    used = {index for operation in operations for index in operation.inputs + operation.outputs}
    used.update(graph.outputs)
    kept = [i for i, o in enumerate(graph.operands) if i in used or o.lifetime in COMPUTED]
    return graph_of(graph.operands, kept, operations, graph.inputs, graph.outputs, graph.name)


def _without_defaults(graph: Graph, operation: Operation) -> Operation:
    if any(map(check_operand, graph.select(operation.inputs))):
        return operation
    try:
        op = bind(graph, operation)
    except Violation:
        return operation
    return replace(operation, inputs=operation.inputs[: essential_input_count(op)])
