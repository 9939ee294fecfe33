"""Measuring a candidate against its target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nncli.errors import OpFailed
from nncli.model import Array, Model
from nncli.runtime import CompiledModel
from nncli.workflows.quantizing.runs import Bench, Run, Spool
from nncli.workflows.quantizing.target import Measurement, QualityTarget

MARGIN = 1.15  # by which the search tries to beat the target, as other samples will differ


class Trial(NamedTuple):
    searched: Measurement
    checked: Measurement | None  # only if the runs of the search pass
    excess: float  # how many times too much noise there is
    with_margin: float

    @property
    def passes(self) -> bool:
        return self.excess <= 1


@dataclass(frozen=True)
class Judge:
    """Measures candidates. The runs in `checking` only ever accept or reject one."""

    bench: Bench
    target: QualityTarget
    spool: Spool
    searching: Sequence[int]
    checking: Sequence[int]

    def trial(self, model: Model, task: str, foresees: bool = True) -> Trial:
        with self.bench.progress(task, len({*self.searching, *self.checking})) as advance:
            compiled = self.bench.compile(model)

            def measured(numbers: Sequence[int]) -> Measurement:
                def pairs() -> Iterator[tuple[Sequence[Array], Sequence[Array]]]:
                    for run in self.spool.read(numbers):
                        yield run.outputs, self._outputs(compiled, run)
                        advance()

                return Measurement(list(self.bench.source.outputs), self.target, pairs())

            searched = measured(self.searching)
            if (excess := searched.excess(foresees)) > 1:
                return Trial(searched, None, excess, excess * MARGIN)
            checked = searched if self.checking == self.searching else measured(self.checking)
        held_out = checked.excess(foresees=False)
        return Trial(searched, checked, max(excess, held_out), max(excess * MARGIN, held_out))

    def _outputs(self, compiled: CompiledModel, run: Run) -> list[Array]:
        try:
            return self.bench.outputs(compiled, run.inputs)
        except OpFailed:
            return failed(run)


def failed(run: Run) -> list[Array]:
    """The outputs of a run that rounding made fail, as by putting an index out of range."""
    return [np.full(y.shape, np.nan) for y in run.outputs]
