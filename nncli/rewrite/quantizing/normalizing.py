"""Finding a layer normalization, however an exporter has spelled it out."""

from nncli.model import Graph
from nncli.rewrite.quantizing.tensors import Groups, floats_of, operands_of

ROOTS = ("RSQRT", "SQRT")
SUMS = ("AVERAGE_POOL_2D", "MEAN", "REDUCE_SUM")
SCALING = ("ADD", "DIV", "MUL", "SUB")
ARITHMETIC = (*SUMS, "ADD", "MAXIMUM", "MUL", "POW", "RESHAPE", "SUB")


def normalizations(graph: Graph) -> set[int]:
    """The numbers of their operations, from the mean to the final scale and offset."""
    operations = graph.operations

    def divides(number: int) -> bool:
        operation = operations[number]
        is_division = operation.type == "DIV" and floats_of(graph, operation.inputs[1:2])
        return bool(is_division or operation.type in ROOTS)

    # Those that take a root or divide, after a mean or a sum, are the core of one.
    found = _with_sources(graph, set(filter(divides, range(len(operations)))))
    groups = Groups()
    for number in found:
        groups.join(operations[number].outputs[0], *floats_of(graph, operations[number].inputs))
    roots = {number: groups.root(operations[number].outputs[0]) for number in found}
    summing = {roots[number] for number in found if operations[number].type in SUMS}
    found = {number for number in found if roots[number] in summing}

    results = {operations[number].outputs[0] for number in found}
    known = {index for number in found for index in operands_of(operations[number])}
    for number, operation in enumerate(operations):
        inputs = set(floats_of(graph, operation.inputs))
        if operation.type in SCALING and inputs & results and inputs <= known | results:
            found.add(number)
            results.add(operation.outputs[0])
    return _with_sources(graph, found)


def _with_sources(graph: Graph, numbers: set[int]) -> set[int]:
    """Adds the arithmetic that leads only to these operations."""
    found, read_here, read_elsewhere = set(), set[int](), set(graph.outputs)
    for number, operation in reversed(list(enumerate(graph.operations))):
        result = operation.outputs[0]
        leads_there = result in read_here and result not in read_elsewhere
        if number in numbers or (leads_there and operation.type in ARITHMETIC):
            found.add(number)
            read_here.update(floats_of(graph, operation.inputs))
        else:
            read_elsewhere.update(operation.inputs)
    return found
