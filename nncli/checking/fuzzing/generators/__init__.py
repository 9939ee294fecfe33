"""What a declaration cannot say: how an operation's dimensions and values relate."""

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators import (
    control_flow,
    elementwise,
    extension,
    movement,
    recurrent,
    reducing,
    regions,
    weighted,
    windows,
)

_FAMILIES = (control_flow, elementwise, movement, recurrent, reducing, regions, weighted, windows)
GENERATORS = {name: each for family in _FAMILIES for name, each in family.generates.table.items()}


def generate(draft: OperationDraft) -> None:
    generator = (
        extension.from_declaration if draft.step.kind.extensions else GENERATORS[draft.operation]
    )
    generator(draft)
