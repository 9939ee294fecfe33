"""Many small models that the compiler takes, each with the outputs that it must give."""

from dataclasses import replace
from itertools import islice

import nncli
from nncli.checking.case import Case, Status, judge_outputs
from nncli.checking.fuzzing.campaign import operations_to_fuzz
from nncli.checking.fuzzing.growing import Grower, OperationSet
from nncli.checking.fuzzing.recipe import fuzzed_extra, kinds_of
from nncli.checking.fuzzing.trial import cases_of
from nncli.compiler.lowering import refusals
from nncli.compiler.lowering.context import LOWERINGS
from nncli.graph import validate
from tests import recorded, vectors

PRODUCTS = ["CONV_2D", "DEPTHWISE_CONV_2D", "GROUPED_CONV_2D", "TRANSPOSE_CONV_2D"]
PRODUCTS += ["FULLY_CONNECTED", "BATCH_MATMUL", "ADD"]


def is_taken(model):
    validation = validate(model)
    graph = validation.model.main
    return validation.valid and not any(refusals(graph))


def vector_cases(every=1):
    """Android's vectors. Its tolerance allows a step, so integers must equal the reference's."""
    for record in islice(vectors.records(), 0, None, every):
        case = vectors.case_from(record)
        if not case.expect_failure and is_taken(case.model):
            exact = nncli.compile(case.model, ["nnapi-reference"]).run(list(case.inputs)).values()
            pairs = zip(case.expected, exact, strict=True)
            expected = [a if a is None or b.dtype.kind == "f" else b for a, b in pairs]
            yield replace(case, name=f"{record['spec']}/{case.name}", expected=expected, exact=True)


def recorded_cases(every=1):
    """What Android's own CPU executor computed."""
    for result in recorded.results(every=every):
        if is_taken(result.model):
            yield Case(result.name, result.model, result.inputs, result.outputs, exact=True)


def random_cases(seeds, operations=None):
    """The fuzzer's graphs, which aim at ties, extreme zero points and ragged channel counts."""
    for runs in random_runs(seeds, operations, open_shapes=False):
        yield from runs


def random_runs(seeds, operations=None, open_shapes=True):
    """For each graph, its cases: with open shapes, those of many sizes."""
    extensions = [fuzzed_extra()]
    kinds = (k for name in operations_to_fuzz([], extensions) for k in kinds_of(name, extensions))
    # A guarded run starts afresh, so it would not draw the random numbers of a later run.
    operations = operations or LOWERINGS.keys() - {"RANDOM_UNIFORM"}
    wanted = tuple(kind for kind in kinds if kind.declaration.name in operations)
    grower = Grower(OperationSet(wanted), True, is_taken)
    for seed in seeds:
        runs = cases_of(nodes, True, open_shapes) if (nodes := grower.grow(seed)) else []
        if runs and is_taken(runs[0].model):
            yield [replace(case, name=f"seed {seed}, run {n}") for n, case in enumerate(runs)]


def fault_in(case, outputs):
    """What is wrong with these outputs, in model order; "" if nothing is."""
    outcome = judge_outputs(case, dict(zip(case.model.outputs, outputs, strict=True)))
    return "" if outcome.status is Status.PASSED else f"{case.name}: {outcome.message}"
