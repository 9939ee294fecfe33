"""IF and WHILE, around chains of random operations that keep a value's type and shape."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.table import Generates
from nncli.checking.fuzzing.recipe import (
    BuiltStep,
    Kind,
    RecipeStep,
    Role,
    Sample,
    add_input,
    assemble,
    free_inputs,
    kinds_of,
    recipe_of,
)
from nncli.graph import Builder
from nncli.model import Graph, OperandType, Type, constant, tensor
from nncli.ops.arguments import F16, F32, I32, Q8, Q8_SIGNED
from nncli.ops.numerics.activation import Activation

generates = Generates()

CARRIED_TYPES = (F32, Q8, Q8_SIGNED, F16, I32)
MOST_ITERATIONS = 4


def _carried(d: OperationDraft) -> Sample:
    """The value that goes in, as the subgraphs see it."""
    anchor = d.surroundings.anchor
    if anchor is not None and anchor.type in CARRIED_TYPES:
        d.choices.record("type", CARRIED_TYPES.index(anchor.type), 0)
    d.types["T"] = d.choices.pick("type", CARRIED_TYPES)
    d.subject("xs[0]")
    x = d.samples["xs[0]"]
    d.result_operands = [replace(x.operand, name="y")]
    return replace(x, key=(d.step.seed, "carried"), role=Role.INPUT, may_feed=True)


def _body(d: OperationDraft, name: str, start: Sample) -> list[BuiltStep]:
    seed = int(d.choices.stream(name).integers(2**63))
    recipe = d.step.bodies.get(name)
    if recipe is None and d.choices.is_replay:
        recipe = (RecipeStep(_addition(start.type), seed, draws={}),)
    nodes = d.surroundings.make_body(start, recipe, seed)
    d.bodies[name] = recipe_of(nodes)
    return nodes


def _addition(type: Type) -> Kind:
    return next(kind for kind in kinds_of("ADD") if kind.main_type is type)


def _pass_in(d: OperationDraft, samples: Sequence[Sample]) -> None:
    """Makes these further arguments of the operation."""
    first = sum(name.startswith("xs[") for name in d.samples)
    for position, sample in enumerate(samples, first):
        d.samples[f"xs[{position}]"] = replace(sample, may_feed=False)


@generates("IF")
def branch(d: OperationDraft) -> None:
    x = _carried(d)
    if d.choices.chance("computed", 0.3):
        d.data("condition", (1,))
    else:
        d.given("condition", [not d.choices.chance("else", 0.5)])
        d.make_input("condition")
    bodies = {name: _body(d, name, x) for name in ("then_graph", "else_graph")}
    others = [s for nodes in bodies.values() for s in free_inputs(nodes) if s is not x]
    _pass_in(d, others)
    for name, nodes in bodies.items():
        d.parameters[name] = assemble(nodes, [x, *others], nodes[-1].results[:1], name)


@generates("WHILE")
def loop(d: OperationDraft) -> None:
    x = _carried(d)
    if x.value.dtype.kind == "f" or (x.operand.quantized and not d.surroundings.exact):
        # From the second iteration on, it is what the body computed.
        x = replace(x, nearby=x.value if x.nearby is None else x.nearby)
    nodes = _body(d, "body", x)
    others = [sample for sample in free_inputs(nodes) if sample is not x]

    def integer(name: str, value: int, role: Role) -> Sample:
        operand = tensor(I32, [1], name=name)
        return Sample((d.step.seed, name), operand, np.array([value], np.int32), role)

    iterations = d.choices.pick("iterations", [1, *range(2, MOST_ITERATIONS + 1), 0])
    limit_role = Role.INPUT if d.choices.chance("limit.input", 0.5) else Role.CONSTANT
    counter, limit = integer("counter", 0, Role.CONSTANT), integer("limit", iterations, limit_role)
    _pass_in(d, [counter, limit, *others])

    counted = integer("counted", 1, Role.RESULT)
    no_activation = constant(Activation.NONE, OperandType.INT32)
    count = BuiltStep(
        RecipeStep(_addition(I32), 0), [counter, constant([1]), no_activation], [counted]
    )
    inputs = [x, counter, limit, *others]
    d.set(body=assemble([*nodes, count], inputs, [nodes[-1].results[0], counted], "body"))
    d.set(cond=_below_limit(inputs))
    if d.choices.chance("counter.returned", 0.3):
        assert d.result_operands is not None
        d.result_operands.append(counted.operand)
        d.result_count = 2


def _below_limit(inputs: Sequence[Sample]) -> Graph:
    builder = Builder("cond")
    _, counter, limit, *_ = [add_input(builder, sample) for sample in inputs]
    return builder.graph(builder.add("LESS", counter, limit))
