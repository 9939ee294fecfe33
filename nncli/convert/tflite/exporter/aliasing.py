"""Keeping LiteRT from overwriting a tensor that it still needs.

It lets a reshape share its input's memory, and arithmetic overwrite an input that has one reader.
To tell, it counts the readers of that input and of the memory's first tensor, but not of the
tensors between those two.
"""

import copy
import math

from nncli.convert.tflite.format.assembly import Assembly
from nncli.convert.tflite.format.counterparts import new_options
from nncli.convert.tflite.format.schema import Table, operator_name, read_counts

SHARING = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
OVERWRITING = ("ADD", "DIV", "MUL", "SOFTMAX", "SUB")


def protect_shared_tensors(assembly: Assembly, subgraph: Table) -> None:
    """Gives an operator a copy of any input that it would wrongly overwrite."""
    operators, tensors = list(subgraph.operators), subgraph.tensors
    names = [operator_name(assembly.model.operatorCodes[o.opcodeIndex]) for o in operators]
    reads = read_counts(subgraph)
    last_read = {i: number for number, each in enumerate(operators) for i in each.inputs}
    first: dict[int, int] = {}  # for each result that may share memory: the first tensor there
    needed_until: dict[int, int] = {}  # by first tensor: the last reader of what its memory holds

    def may_overwrite(x: int, y: int) -> bool:
        is_alike = math.prod(tensors[x].shape) == math.prod(tensors[y].shape)
        is_alike &= math.prod(tensors[x].shape) > 1
        is_alike |= bool(tensors[x].shapeSignature or tensors[y].shapeSignature)
        return is_alike and reads[x] == reads[first.get(x, x)] == 1

    computed: set[int] = set()
    subgraph.operators.clear()
    for number, (name, operator) in enumerate(zip(names, operators, strict=True)):
        shared = []
        if name in SHARING + OVERWRITING and (y := operator.outputs[0]) not in subgraph.outputs:
            given = operator.inputs[: 1 if name in SHARING else 2]
            shared = [
                x for x in given if x in computed and (name in SHARING or may_overwrite(x, y))
            ]
        for x in shared[:1]:
            root = first.get(x, x)
            if name in OVERWRITING and needed_until.get(root, 0) > number:
                root = _copied(assembly, subgraph, x)
                operator.inputs = [root if index == x else index for index in operator.inputs]
                reads[root] = 1
            first[y] = root
            needed_until[root] = max(needed_until.get(root, 0), last_read.get(y, 0))
        computed.update(operator.outputs)
        subgraph.operators.append(operator)


def _copied(assembly: Assembly, subgraph: Table, source: int) -> int:
    table = copy.copy(subgraph.tensors[source])
    table.name = ""
    target = assembly.tensor(subgraph, table)
    assembly.operator(subgraph, "CONCATENATION", [source], [target], new_options("CONCATENATION"))
    return target
