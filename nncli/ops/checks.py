"""Checking one use of an operation against its declaration, during validation or at run time."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

from nncli import limits
from nncli.model import Operand, OperandType, Shape, agree, format_shape, known_dims, merge
from nncli.model.extents import bounds, exceeds
from nncli.ops.arguments import Argument, Parameter, Tail, Tensor
from nncli.ops.declaration import Need, Op, Rule
from nncli.ops.value import TO_NCHW, Value, permuted
from nncli.ops.violation import Unknown, Violation


def check(op: Op) -> list[Violation]:
    """Finds every violation that can be known now.

    If there is none, it sets the results' shapes.
    """
    found = [v for argument, operand in op.given for v in _check_input(op, argument, operand)]
    for argument, result in zip(op.match.outputs, op.results, strict=True):
        found += check_rank(argument, result.operand)
    if found:
        return found  # rules take the ranks and ranges for granted

    if found := broken_rules(op, (rule for rule in op.all_rules if not rule.as_declared)):
        return found

    try:
        with suppress(Unknown):
            shapes = op.shape()
            listed = shapes if isinstance(shapes, list) else [shapes]
            for result, shape in zip(op.results, listed, strict=True):
                result.data_dependent = known_dims(shape) is None
                if result.nchw is not None:
                    stored = permuted(shape, TO_NCHW) if result.nchw else shape
                    result.stored_shape = settle_shape(result, stored)
    except Violation as violation:
        violation.rule = violation.rule or "shape"
        return [violation]
    return []


def check_as_declared(op: Op) -> list[Violation]:
    """Checks the rules about declared shapes.

    `op` passed `check`, and is bound to the model's own operands.
    """
    return broken_rules(op, (rule for rule in op.all_rules if rule.as_declared))


def broken_rules(op: Op, rules: Iterable[Rule]) -> list[Violation]:
    found: list[Violation] = []
    for rule in rules:
        try:
            rule.check(op)
        except Unknown:
            continue
        except Violation as violation:
            violation.rule = violation.rule or rule.name
            if all(violation.message != earlier.message for earlier in found):
                found.append(violation)
    return found


def settle_shape(result: Value, computed: Shape) -> Shape:
    """Checks a result's computed shape against its declared one, and merges the two."""
    declared = result.operand.shape
    if not agree(declared, computed):
        raise Violation(
            f"{result.name} is declared {format_shape(declared)}, "
            f"but the inputs make it {format_shape(computed)}",
            rule="output_shape",
        )
    shape = merge(declared, computed)
    if shape and isinstance(result.type, OperandType):
        # NumPy cannot describe even an empty array whose other extents are absurd.
        size = (
            math.prod(max(bounds(extent or 1).low, 1) for extent in shape)
            * result.type.dtype.itemsize
        )
        if size > limits.OPERAND_BYTES or len(shape) > limits.RANK:
            raise Violation(
                f"{result.name} would be {format_shape(shape)}, {size:,} bytes; an operand's "
                f"limit is {limits.OPERAND_BYTES:,} bytes and rank {limits.RANK}",
                rule="operand_size",
            )
    return shape


def _check_input(op: Op, argument: Argument, operand: Operand) -> Iterator[Violation]:
    name = argument.name
    if operand.omitted:
        if not argument.optional:
            yield Violation(f"{name} is omitted, but is required", rule="required")
        return
    if argument.optional and name in op.pending:
        return  # a placeholder for an input that every run omits may have any rank
    yield from check_rank(argument, operand)
    if isinstance(argument, Tensor):
        extents = () if op.accepts_empty or op.is_imported else operand.shape or ()
        if any(extent is not None and exceeds(1, extent) for extent in extents):
            shape = format_shape(operand.shape)
            yield Violation(f"{name} is {shape}, but must not be empty", rule="not_empty")
    elif isinstance(argument, Parameter) and (numbers := operand.known_value) is not None:
        for number in numbers.ravel().tolist():
            if not argument.accepts(number):
                verb = "holds" if operand.shape else "is"
                wanted = argument.requirement() or "a number"
                yield Violation(f"{name} {verb} {number}, but must be {wanted}", rule="range")
                break


def check_rank(argument: Argument, operand: Operand) -> Iterator[Violation]:
    if argument.rank is None or operand.shape is None:
        return
    ranks = (
        range(argument.rank, argument.rank + 1) if isinstance(argument.rank, int) else argument.rank
    )
    if len(operand.shape) not in ranks:
        yield Violation(
            f"{argument.name} has rank {len(operand.shape)}, "
            f"but must have rank {describe_ranks(argument.rank)}",
            rule="rank",
        )


def describe_ranks(ranks: int | range) -> str:
    return str(ranks) if isinstance(ranks, int) else f"{ranks[0]} to {ranks[-1]}"


def essential_input_count(op: Op) -> int:
    """How many inputs remain once trailing ones left at their defaults are dropped."""
    dropped = op.match.form.tails[len(_essential_tails(op)) :]
    return len(op.given) - sum(len(tail.arguments) for tail in dropped)


def _essential_tails(op: Op) -> list[Tail]:
    tails = list(op.match.form.tails)
    while tails and all(_is_default(op, argument) for argument in tails[-1].arguments):
        tails.pop()
    return tails


def _is_default(op: Op, argument: Argument) -> bool:
    if not isinstance(argument, Parameter) or argument.name in op.pending:
        return False
    return argument.default is not None and getattr(op, argument.name) == argument.default


def lowest_level(op: Op) -> Need:
    """The lowest feature level that accepts this use of the operation, operands aside."""
    row = op.match.row
    is_oldest = row.since == op.signature.rows[0].since
    types = ", ".join(dict.fromkeys(map(str, row.types.values())))
    needs = [Need(row.since, op.name if is_oldest else f"{op.name} of {types}")]
    # Optional arguments at their defaults are given only to reach later ones, so name the later
    # ones.
    for tail in reversed(_essential_tails(op)):
        changed = [argument for argument in tail.arguments if not _is_default(op, argument)]
        names = " and ".join(argument.name for argument in changed or tail.arguments)
        needs.append(Need(tail.since, f"setting {names}"))
    with suppress(Unknown):
        for need in op.needs():
            needs.append(need)
    return max(needs, key=lambda need: need.level)
