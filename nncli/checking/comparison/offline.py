"""Comparing captured tensors with the reference.

The hardware cannot be run again on the reference's values, so the reference is run on the
hardware's values instead. Whatever still differs is an operation's own error.
"""

from collections.abc import Callable
from dataclasses import replace

from nncli.checking.comparison.flags import flags_of
from nncli.checking.comparison.results import (
    NO_SINGLE_ANSWER,
    Cause,
    Comparison,
    Row,
    first_accumulated_error,
    first_own_error,
)
from nncli.checking.comparison.rounding import RoundingJudge
from nncli.checking.judge import Judge
from nncli.checking.leeway import Leeway
from nncli.checking.reference import Reference
from nncli.checking.tolerance import EXACT, mismatch
from nncli.checking.tracing import Trace, result_in, tensor_names
from nncli.errors import NnapiError
from nncli.model import Array, Graph


def compare_capture(
    captured: dict[int, Array],
    reference: Reference,
    judge: Judge,
    advance: Callable[[], None] = lambda: None,
    outputs_only: bool = False,
) -> Comparison:
    """`captured` is by operand index. `advance` is called after each operation."""
    model, trace = reference.tracer.model, reference.trace
    main = model.main
    names = tensor_names(main)
    other_inputs = _other_inputs(main, captured, trace)
    notes = other_inputs + reference.notes()
    leeway = Leeway(
        reference.planner, reference.inputs, lambda: reference, lambda: captured, is_captured=True
    )
    rounding = RoundingJudge(judge, reference, leeway)
    outputs = {
        name: rounding.accumulated(index, captured[index])
        for name, index in zip(main.output_names, main.outputs, strict=True)
        if index in captured
    }
    if outputs_only:
        unchecked = None if outputs else "none of the model's outputs was captured"
        if not rounding.has_checked(outputs.values()):
            unchecked = NO_SINGLE_ANSWER
        return Comparison([], outputs, None, rounding.notes() + notes, unchecked=unchecked)

    rows = []
    # Holds the captured values, and for other tensors what the reference computes from those.
    followed = {i: _either(captured.get(i), trace[i]) for i in main.inputs}
    # For each tensor that was not captured: the operations since the last captured value, as a bit
    # set.
    hidden: dict[int, int] = {}
    for number, operation in enumerate(main.operations):
        try:
            expected = _follow(reference, number, followed)
        except NnapiError as error:
            notes.append(f"the reference cannot run on the captured values: {error.message}")
            expected = {}
        read = {index: followed.get(index) for index in operation.inputs}
        before = 0
        for index in operation.inputs:
            before |= hidden.get(index, 0)

        for index in operation.outputs:
            actual = captured.get(index)
            if actual is None:
                followed[index] = expected.get(index, trace[index])
                hidden[index] = before | 1 << number
                continue
            followed[index] = _either(actual, trace[index])
            own = None
            if expected and before:
                own = rounding.accumulated(index, actual, expected=expected[index])
            elif expected:
                own = rounding.own(main, number, index, actual, {**read, **expected})
            row = Row(
                **vars(main.place(number)),
                tensor=names[index],
                device=None,
                own=own,
                accumulated=rounding.accumulated(index, actual),
                flags=flags_of(main, operation, index, [actual], trace, model.relaxed),
                uncaptured=before.bit_count(),
            )
            rows.append(row)
        advance()

    if hidden:
        notes.append(f"{len(hidden):,} of {len(hidden) + len(rows):,} results were not captured")
    # Accumulated errors are excused only if every output was captured, and passes.
    outputs_pass = sum(output.mismatch is None for output in outputs.values()) == len(main.outputs)
    excused = outputs_pass and not other_inputs
    divergence = first_own_error(rows) or first_accumulated_error(
        row for row in rows if row.own is None or not excused
    )
    if other_inputs and divergence and divergence.cause is Cause.ACCUMULATED:
        divergence = replace(divergence, cause=Cause.INPUT)
    unchecked = None if rounding.has_checked(row.own for row in rows) else NO_SINGLE_ANSWER
    return Comparison(rows, outputs, divergence, rounding.notes() + notes, unchecked=unchecked)


def _follow(reference: Reference, number: int, followed: Trace) -> dict[int, Array]:
    main, trace = reference.tracer.model.main, reference.trace
    operation = main.operations[number]
    if all(followed.get(index) is trace.get(index) for index in operation.inputs):
        return {index: result_in(trace, index) for index in operation.outputs}
    return reference.tracer.part(main, [number], reference.devices)(followed)


def _either(actual: Array | None, expected: Array | None) -> Array | None:
    """Gives `actual` if it differs, and otherwise `expected` itself, so `_follow` can skip work."""
    if actual is None or expected is None:
        return expected
    is_same = actual.shape == expected.shape and actual.tobytes() == expected.tobytes()
    return expected if is_same else actual


def _other_inputs(graph: Graph, captured: dict[int, Array], trace: Trace) -> list[str]:
    notes = []
    for name, index in zip(graph.input_names, graph.inputs, strict=True):
        actual, given = captured.get(index), trace[index]
        if actual is not None and given is not None and (found := mismatch(actual, given, EXACT)):
            notes.append(f'the captured input "{name}" is not the given one: {found.message}')
    return notes
