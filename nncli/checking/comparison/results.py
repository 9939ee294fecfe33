"""What a comparison finds."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from nncli.checking.comparison.flags import Flag
from nncli.checking.judge import Judgement
from nncli.checking.tolerance import Mismatch
from nncli.devices.reference import REFERENCE
from nncli.model import Place

NO_SINGLE_ANSWER = "no result has a single right answer"


@dataclass(frozen=True)
class Row(Place):
    """One result of one operation. An error that could not be measured is None."""

    tensor: str
    device: str | None  # None in a capture
    own: Judgement | None  # both sides had the same inputs
    accumulated: Judgement | None  # each side used its own earlier results
    flags: list[Flag]
    # In a subgraph: which run of the subgraph `own` describes, counting from 0.
    iteration: int | None = None
    # In a partial capture: how many earlier operations' errors `own` includes.
    uncaptured: int = 0

    @property
    def is_untested(self) -> bool:
        """Whether the reference computed both sides, so that having no own error shows nothing."""
        return self.device == REFERENCE and not (self.own and self.own.differing)


class Cause(StrEnum):
    OWN = "own"
    ACCUMULATED = "accumulated"
    # The operation is right alone, but wrong on the same inputs within the whole model.
    CONTEXT = "context"
    INPUT = "input"  # the hardware was given other inputs
    FUSION = "fusion"  # the operation is wrong only when earlier results are not outputs


@dataclass(frozen=True)
class Divergence:
    cause: Cause
    operation: Row
    mismatch: Mismatch
    # The later operation in which the mismatch shows, if that ran on a fallback and only passed it
    # on.
    seen_at: Row | None = None


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]  # in execution order: an IF or WHILE follows the operations inside it
    outputs: Mapping[str, Judgement]  # from a run of the unchanged model
    first_divergence: Divergence | None
    notes: list[str]  # what could not be measured, and why
    failure: str | None = None  # why the devices could not run the model as it is
    broken_promise: str | None = None  # the promise of the driver interface that a device broke
    unchecked: str | None = None  # why nothing was checked

    @property
    def passed(self) -> bool:
        outputs_pass = not any(output.mismatch for output in self.outputs.values())
        faults = self.first_divergence, self.failure, self.broken_promise, self.unchecked
        return outputs_pass and not any(faults)

    @property
    def least_sqnr(self) -> float:
        """The highest minimum SQNR that the outputs and each operation's own error would meet."""
        judged = [*self.outputs.values(), *(row.own or row.accumulated for row in self.rows)]
        sqnrs = (each.sqnr for each in judged if each and not each.no_single_answer)
        return min(sqnrs, default=math.inf)


def first_own_error(rows: Iterable[Row]) -> Divergence | None:
    for row in rows:
        if row.own and row.own.mismatch:
            return Divergence(Cause.OWN, row, row.own.mismatch)
    return None


def first_accumulated_error(rows: Iterable[Row]) -> Divergence | None:
    for row in rows:
        if row.accumulated and row.accumulated.mismatch:
            return Divergence(Cause.ACCUMULATED, row, row.accumulated.mismatch)
    return None
