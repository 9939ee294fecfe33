"""What a declaration cannot say: how an operation's dimensions and values relate."""

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators import (
    control_flow,
    elementwise,
    extension,
    extra,
    movement,
    recurrent,
    reducing,
    regions,
    weighted,
    windows,
)

_FAMILIES = (
    control_flow,
    elementwise,
    extra,
    movement,
    recurrent,
    reducing,
    regions,
    weighted,
    windows,
)
GENERATORS = {name: each for family in _FAMILIES for name, each in family.generates.table.items()}


def generate(draft: OperationDraft) -> None:
    kind = draft.step.kind
    if kind.extensions and not kind.is_extra:
        extension.from_declaration(draft)
    else:
        GENERATORS[kind.declaration.name](draft)
