"""How well two models agree over many samples. Agreement with a model is not accuracy."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nncli import limits
from nncli.answers.scores import scores_output
from nncli.checking.comparison.feeding import Feeding
from nncli.checking.comparison.models import paired, real_pair
from nncli.checking.difference import RunningDifference
from nncli.checking.parts import Part
from nncli.checking.quality import Quality
from nncli.errors import BadData, NnapiError
from nncli.model import Array, Model, format_shape
from nncli.runtime import CompiledModel, compile
from nncli.runtime.planning.selection import Devices
from nncli.workflows.samples import Samples, reading_for, runs_of


@dataclass(frozen=True)
class OutputAgreement:
    """One output's errors, in real values. SQNRs are in decibels, and infinite for no error."""

    sqnr: float  # of the worst part, with each sample judged by itself
    part: str | None  # that part, if the output has several with their own ranges
    worst_sample: int  # its position, from 0
    worst_sqnr: float
    largest_error: float
    elements: int
    differing: int


class OutputTally:
    """One output's errors so far. Without `parts`, the runs decide them."""

    def __init__(self, name: str, parts: list[Part] | None = None) -> None:
        self._difference, self.quality = RunningDifference(name), Quality(parts)

    def add(self, wanted: Array, actual: Array) -> None:
        self._difference.add(wanted, actual)
        self.quality.add(wanted, actual)

    @property
    def agreement(self) -> OutputAgreement:
        verdict = self.quality.verdict
        return OutputAgreement(
            verdict.sqnr,
            None if verdict.part.is_whole else str(verdict.part),
            verdict.worst_run,
            verdict.worst_sqnr,
            self._difference.largest_error,
            self._difference.elements,
            self._difference.differing,
        )


@dataclass(frozen=True)
class Gates:
    min_sqnr: float | None = None
    min_agreement: float | None = None  # from 0 to 1
    names: tuple[str, str] = ("min_sqnr", "min_agreement")  # as the user spells them

    def __post_init__(self) -> None:
        if self.min_sqnr is not None and not 0 <= self.min_sqnr < math.inf:
            raise BadData(f"min_sqnr is {self.min_sqnr}, but must be finite and at least 0")
        if self.min_agreement is not None and not 0 <= self.min_agreement <= 1:
            raise BadData(
                f"min_agreement is {self.min_agreement}, but must be from 0 to 1",
                "for 95%, give 0.95",
            )

    @classmethod
    def of_options(cls, min_sqnr: float | None, percentage: float | None) -> "Gates":
        share = None if percentage is None else percentage / 100
        return cls(min_sqnr, share, ("--min-sqnr", "--min-agreement"))

    @property
    def are_set(self) -> bool:
        return (self.min_sqnr, self.min_agreement) != (None, None)

    def missed(self, outputs: Mapping[str, OutputAgreement], top1: float | None) -> Iterator[str]:
        sqnr_name, agreement_name = self.names
        for name, output in outputs.items():
            if self.min_sqnr is not None and not output.sqnr >= self.min_sqnr:
                where = f" in {output.part}" if output.part else ""
                yield (
                    f'"{name}" is at {output.sqnr:.1f} dB{where}, '
                    f"but {sqnr_name} is {self.min_sqnr:g}"
                )
        if self.min_agreement is None or not outputs:
            return
        if top1 is None:
            yield f"{agreement_name} checked nothing, as no output is one vector of class scores"
        elif top1 < self.min_agreement and not math.isclose(top1, self.min_agreement):
            least = 100 * self.min_agreement
            yield f"top-1 agreement is {top1:.1%}, but {agreement_name} is {least:g}%"


@dataclass(frozen=True)
class Disagreement:
    """A sample whose top classes differ. Each model's scores show how near a tie it was."""

    sample: int  # its position, from 0
    classes: tuple[int, ...]  # the first model's top class, and the other's
    scores: tuple[float, ...]  # of those two classes, in the first model
    other_scores: tuple[float, ...]

    @classmethod
    def of(cls, sample: int, wanted: Array, actual: Array) -> "Disagreement":
        classes = int(wanted.argmax()), int(actual.argmax())
        scores = (tuple(each.take(classes).tolist()) for each in (wanted, actual))
        return cls(sample, classes, *scores)

    @property
    def gap(self) -> float:
        """The leads of both top classes together. It is small for a near tie."""
        gap = self.scores[0] - self.scores[1] + self.other_scores[1] - self.other_scores[0]
        return math.inf if math.isnan(gap) else gap


@dataclass(frozen=True)
class Agreement:
    """What `compare` finds. It is true if it has gates, and passes them."""

    samples: int
    outputs: Mapping[str, OutputAgreement]  # by the second model's names
    top1_agreement: float | None  # from 0 to 1; None unless the models are classifiers
    disagreements: tuple[Disagreement, ...]
    lossy_inputs: Mapping[str, int]  # how many samples each of the second's inputs cannot hold
    missed: tuple[str, ...]  # a sentence for each gate that is not met
    passed: bool | None  # None without gates

    @property
    def disagreeing(self) -> tuple[int, ...]:
        return tuple(each.sample for each in self.disagreements)

    def __bool__(self) -> bool:
        return bool(self.passed)


def compare(
    model: Model,
    other: Model,
    samples: Samples,
    *,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    devices: Devices = None,
    max_memory: int = limits.WORKING_MEMORY,
) -> Agreement:
    """Runs both models on each sample, and measures `other` against `model`.

    The samples are inputs of `model`; `other` gets the same real values. `min_agreement` is a
    share from 0 to 1.
    """
    gates, models = Gates(min_sqnr, min_agreement), (model, other)
    first, second = (compile(each, devices, max_memory=max_memory) for each in models)
    tally = Tally(first, second, Feeding(models, list(map(reading_for, models))), gates)
    for number, arrays in enumerate(runs_of(first.model, samples, first.catalog)):
        try:
            run = tally.run(arrays)
        except NnapiError as error:
            error.locate(f"sample {number}")
            raise
        tally.add(run)
    return tally.result()


@dataclass(frozen=True)
class PairOfRuns:
    inputs: tuple[Sequence[Array | None], Sequence[Array | None]]
    outputs: tuple[Mapping[str, Array], Mapping[str, Array]]
    is_carried_over: bool  # the second model's inputs were made from the first one's


class Tally:
    """Totals over the samples so far. `run` fails for one sample, and `add` for all of them."""

    def __init__(
        self, first: CompiledModel, second: CompiledModel, feeding: Feeding, gates: Gates
    ) -> None:
        self._compiled, self._models = (first, second), (first.model, second.model)
        self._feeding, self._gates = feeding, gates
        self._pairs = paired(list(first.model.outputs), list(second.model.outputs))
        if not self._pairs:
            raise BadData("nothing can be compared, as the models share no output")
        self._outputs = {name: OutputTally(name) for name in self._pairs}
        self._scores: tuple[str, int] | None = None  # the output of class scores, and its length
        self._samples = 0
        self._disagreements: list[Disagreement] = []
        self._lossy: Counter[str] = Counter()

    def run(
        self,
        arrays: Sequence[Array | None],
        others: Sequence[Array | None] | None = None,
        **timeouts: float | None,
    ) -> PairOfRuns:
        """Without `others`, the second model's inputs are made from the first one's."""
        first, second = self._compiled
        given = self._feeding.inputs_for(1, self._models, arrays) if others is None else others
        outputs = first.run(arrays, **timeouts), second.run(given, **timeouts)
        return PairOfRuns((arrays, given), outputs, others is None)

    def add(self, run: PairOfRuns) -> None:
        (first, second), (expected, actual) = self._models, run.outputs
        if not self._samples:
            vectors = [name for name in self._pairs if is_vector(actual[name])]
            scores = scores_output(second.main, vectors, self._gates.min_agreement is not None)
            self._scores = (scores, actual[scores].size) if scores else None
        for name, twin in self._pairs.items():
            pair = real_pair(
                expected[twin], first.outputs[twin], actual[name], second.outputs[name]
            )
            if pair is None:
                shapes = format_shape(actual[name].shape), format_shape(expected[twin].shape)
                raise BadData(
                    f'output "{name}" is {shapes[0]}, but the first model\'s is {shapes[1]}'
                )
            self._outputs[name].add(*pair)
            if self._scores and name == self._scores[0]:
                if not is_vector(actual[name]) or actual[name].size != self._scores[1]:
                    self._scores = None  # its shape varies, so these are no classes
                elif not keeps_top_class(*pair):
                    self._disagreements.append(Disagreement.of(self._samples, *pair))
        if run.is_carried_over:
            self._lossy.update(self._feeding.losses(self._models, run.inputs))
        self._samples += 1

    def result(self) -> Agreement:
        gates = self._gates
        count, disagreements = self._samples, tuple(self._disagreements if self._scores else ())
        outputs = {name: each.agreement for name, each in self._outputs.items()} if count else {}
        top1 = (count - len(disagreements)) / count if self._scores and count else None
        missed = tuple(gates.missed(outputs, top1))
        passed = bool(count and not missed) if gates.are_set else None
        return Agreement(count, outputs, top1, disagreements, dict(self._lossy), missed, passed)


def keeps_top_class(wanted: Array, actual: Array) -> bool:
    """`argmax` finds the first NaN, which must not pass for a score of that class."""
    best = wanted.argmax()
    is_alike = np.isnan(wanted.flat[best]) == np.isnan(actual.flat[best])
    return bool(actual.argmax() == best and is_alike)


def is_vector(array: Array) -> bool:
    return array.size > 1 and array.size in array.shape
