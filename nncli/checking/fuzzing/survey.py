"""Finding out which operations and types a device takes, before any graph is grown."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nncli.checking.fuzzing import worker
from nncli.checking.fuzzing.growing import CONTROL_FLOW, FILLING, OperationSet
from nncli.checking.fuzzing.recipe import Kind, kinds_of
from nncli.ops import Extension
from nncli.runtime.workers import Workers

# A device that refuses an operation's simple example may take it in other forms. These numbers say
# how many random examples are tried before an operation, or a combination of its types, is given
# up.
FOR_SIMPLE_OPERATION, FOR_OPERATION, FOR_ROW, FOR_REFUSED_TYPE = 4, 16, 20, 2
FOR_EXTENSION = 100
SIMPLE_ARGUMENTS = 4  # results included

# Asks whether the device takes any of this many examples of these kinds.
Question = tuple[tuple[Kind, ...], int]


def survey(
    workers: Workers[worker.Job, Any], operations: Sequence[str], extensions: Sequence[Extension]
) -> OperationSet:
    standard = _standard(workers, [name for name in operations if ":" not in name])
    # An extension's operation has no plain example, and many of its random ones are not valid.
    others = [kind for name in operations if ":" in name for kind in kinds_of(name, extensions)]
    taken = _taken(workers, [((kind,), FOR_EXTENSION) for kind in others])
    return replace(standard, kinds=(*standard.kinds, *(kind for kind in others if kind in taken)))


def _standard(workers: Workers[worker.Job, Any], operations: Sequence[str]) -> OperationSet:
    needs_filling = not CONTROL_FLOW.isdisjoint(operations)
    names = dict.fromkeys([*operations, *(FILLING if needs_filling else ())])
    asked = [kind for name in names for kind in kinds_of(name)]

    plain = _taken(workers, [((kind,), 0) for kind in asked])
    refused = [name for name in names if plain.isdisjoint(kinds_of(name))]
    promising = _taken(workers, [_about_operation(name, plain) for name in refused])
    other_rows = [kind for kind in asked if kind not in plain and kind.operation not in refused]
    questions: list[Question] = [((kind,), FOR_ROW) for kind in asked if kind in promising]
    taken = plain | _taken(workers, questions + [((k,), FOR_REFUSED_TYPE) for k in other_rows])
    return OperationSet(
        tuple(kind for kind in asked if kind in taken and kind.operation in operations),
        tuple(kind for kind in asked if kind in taken and kind.operation in FILLING),
    )


def _taken(workers: Workers[worker.Job, Any], questions: Sequence[Question]) -> set[Kind]:
    """The kinds that the device takes.

    One that crashes it counts too, so that it becomes a finding.
    """
    answers = workers.map(partial(worker.takes, *question) for question in questions)
    pairs = zip(questions, answers, strict=True)
    return {kind for (kinds, _), (_, answer) in pairs if answer for kind in kinds}


def _about_operation(name: str, plain: set[Kind]) -> Question:
    """A question about an operation, in types that the device takes elsewhere if possible."""
    kinds, types = kinds_of(name), {kind.main_type for kind in plain}
    likely = [kind for kind in kinds if kind.main_type in types] or kinds
    is_simple = len(kinds[0].declaration.signature.arguments) <= SIMPLE_ARGUMENTS
    return tuple(likely), FOR_SIMPLE_OPERATION if is_simple else FOR_OPERATION
