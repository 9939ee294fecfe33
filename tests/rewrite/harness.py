"""Running a model before and after a rewrite, on graphs from the fuzzer."""

from contextlib import suppress
from functools import cache

import numpy as np

import nncli
from nncli.checking.fuzzing.campaign import operations_to_fuzz
from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.growing import Grower, OperationSet
from nncli.checking.fuzzing.recipe import RecipeStep, assemble, free_inputs, kinds_of
from nncli.model import Model
from nncli.rewrite.editing import with_shapes
from nncli.rewrite.rule import Fidelity


def run(model, inputs):
    return list(nncli.compile(model, devices=["nnapi-reference"]).run(inputs).values())


def types(model):
    return [operation.type_name for operation in model.main.operations]


def stored_as(array, operand):
    """An array in the type and shape that a rewritten model has for it."""
    if array is None:
        return None
    if {array.dtype, operand.type.dtype} == {np.dtype(np.int8), np.dtype(np.uint8)}:
        array = array.view(np.uint8) ^ 128
        array = array.view(operand.type.dtype)
    return array.astype(operand.type.dtype).reshape(operand.dims or array.shape)


def assert_same(before, after, inputs, fidelity=Fidelity.IDENTICAL, expected=None):
    given = list(map(stored_as, inputs, after.inputs.values()))
    results = zip(expected or run(before, inputs), run(after, given), strict=True)
    for (wanted, actual), operand in zip(results, after.outputs.values(), strict=True):
        wanted = stored_as(wanted, operand).reshape(actual.shape)
        if fidelity is Fidelity.IDENTICAL or wanted.dtype.kind != "f":
            np.testing.assert_array_equal(actual, wanted)
        else:
            margin = 20 * np.finfo(wanted.dtype).eps * max(1, np.abs(wanted).max())
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=margin)


def _case(nodes):
    inputs = free_inputs(nodes)
    read = {sample for node in nodes for sample in node.reads}
    outputs = [sample for node in nodes for sample in node.results if sample not in read]
    model = with_shapes(Model(assemble(nodes, inputs, outputs)))
    return model, [sample.value for sample in inputs]


@cache
def single_uses(operation, count, type=None):
    """Models of one operation, with their inputs."""
    kinds = [
        kind for kind in kinds_of(operation) if type is None or type in kind.row.types.values()
    ]
    grower, cases = Grower(OperationSet(tuple(kinds)), True), []
    for seed in range(count if kinds else 0):
        with suppress(Unfit):
            cases.append(_case([grower.build(RecipeStep(kinds[seed % len(kinds)], seed), 128, {})]))
    return cases


def random_graph(seed, operations=()):
    kinds = (kind for name in operations_to_fuzz(operations) for kind in kinds_of(name))
    return _case(Grower(OperationSet(tuple(kinds)), True).grow(seed))
