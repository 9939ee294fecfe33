"""What a quantized model must reach, and how far a candidate is from that."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nncli.answers.scores import scores_output
from nncli.checking.parts import BY_SIZE, Part
from nncli.checking.quality import Quality, decibels
from nncli.errors import BadData
from nncli.model import Array, Model
from nncli.rewrite.quantizing.selecting import selected_tensors
from nncli.workflows.comparing import OutputAgreement, OutputTally, is_vector, keeps_top_class
from nncli.workflows.quantizing.recipe import Recipe
from nncli.workflows.quantizing.runs import Run

# Probabilities and classes swing with a small change of the logits, so less is asked of them.
DEFAULT_SQNR, DEFAULT_SQNR_OF_CHOICES = 20.0, 12.0
FREE_OFFSET, MOST_OFFSET = 10, 60  # in decibels
RUINED = 1e4  # the noise that stands for NaN or a failed run; 1 just meets the target
RIVALS = 8  # the classes that may overtake the best one


@dataclass(frozen=True)
class QualityTarget:
    sqnr: Sequence[float | None]  # in decibels, for each output
    agreement: float | None  # the share of the runs that keep their top class
    scores: int | None  # the output that ranks the classes
    parts: Sequence[list[Part]]  # of each output
    is_default: bool

    @property
    def least_sqnr(self) -> float:
        """The SQNR that a noise of 1 stands for."""
        return min(filter(None, self.sqnr), default=DEFAULT_SQNR)


def target_for(source: Model, recipe: Recipe, runs: Iterable[Run]) -> QualityTarget:
    gates, graph = recipe.gates, source.main
    qualities, outputs = [Quality() for _ in graph.outputs], list[Array]()
    for run in runs:
        outputs = outputs or list(run.outputs)
        for quality, values in zip(qualities, run.outputs, strict=True):
            quality.add(values, values)
    parts = [quality.parts for quality in qualities]
    vectors = [name for name, y in zip(graph.output_names, outputs, strict=False) if is_vector(y)]
    name = scores_output(graph, vectors, gates.min_agreement is not None)
    scores = None if name is None else graph.output_names.index(name)
    if gates.min_agreement is not None and scores is None:
        raise BadData(
            f"{gates.names[1]} needs an output that is one vector of class scores",
            f"give {gates.names[0]}",
        )
    if gates.min_sqnr is not None:
        return QualityTarget(
            [gates.min_sqnr] * len(outputs), gates.min_agreement, scores, parts, False
        )

    # What is picked is judged by what it is picked from, provided that nothing rounds it later.
    selected = selected_tensors(graph)
    exempt = {number for number, index in enumerate(graph.outputs) if index in selected}
    if recipe.all_integers:
        exempt = {number for number in exempt if outputs[number].dtype.kind != "f"}
    if gates.min_agreement is not None and scores is not None:
        exempt.add(scores)
    elif len(exempt) == len(outputs):
        exempt = set()
    sqnr = [
        None if number in exempt else _default_sqnr(values, qualities[number])
        for number, values in enumerate(outputs)
    ]
    return QualityTarget(sqnr, gates.min_agreement, scores, parts, not gates.are_set)


def _for_offset(quality: Quality) -> int:
    """The decibels that a large constant offset adds to the SQNR, though it tells nothing."""
    parts = quality.parts[:1] if quality.parts[0].division == BY_SIZE else quality.parts
    least = min((share for part in parts if (share := quality.variation(part)) > 1e-12), default=1)
    return int(np.clip(decibels(least) - FREE_OFFSET, 0, MOST_OFFSET))


def _default_sqnr(values: Array, quality: Quality) -> float:
    if values.dtype.kind != "f":
        return DEFAULT_SQNR_OF_CHOICES
    sums = (values.sum(axis) for axis in range(values.ndim) if values.shape[axis] > 1)
    are_shares = any(np.allclose(total, 1, atol=0.01) for total in sums) and values.min() >= 0
    if are_shares:
        return DEFAULT_SQNR_OF_CHOICES
    are_scores = np.abs(values).max(initial=0) <= 1  # they may all be near 1 for a good reason
    return DEFAULT_SQNR + (0 if are_scores else _for_offset(quality))


class Measurement:
    """A candidate's outputs against the float model's, over some runs."""

    def __init__(
        self,
        names: Sequence[str],
        target: QualityTarget,
        runs: Iterable[tuple[Sequence[Array], Sequence[Array]]],
    ) -> None:
        self.target = target
        self._outputs = dict(zip(names, map(OutputTally, names, target.parts), strict=True))
        self._qualities = [output.quality for output in self._outputs.values()]
        self.runs = 0
        self._leads: list[tuple[float, float]] = []  # of the float model's top class, in each model
        self._agreeing = 0
        for wanted, actual in runs:
            self.runs += 1
            for output, *pair in zip(self._outputs.values(), wanted, actual, strict=True):
                output.add(*pair)
            if target.scores is not None:
                self._rank(wanted[target.scores].ravel(), actual[target.scores].ravel())

    def _rank(self, wanted: Array, actual: Array) -> None:
        if wanted.size != actual.size or wanted.size < 2:
            wanted, actual = np.eye(2)  # the class counts as lost
        best, *rivals = np.argsort(-wanted.astype(float), kind="stable")[: RIVALS + 1]
        self._agreeing += keeps_top_class(wanted, actual)
        before, after = (float(y[best]) - float(y[rivals].max()) for y in (wanted, actual))
        self._leads.append((before, after))

    @property
    def outputs(self) -> dict[str, OutputAgreement]:
        return {name: output.agreement for name, output in self._outputs.items()}

    @property
    def agreement(self) -> float | None:
        return None if self.target.scores is None else self._agreeing / self.runs

    @property
    def noise(self) -> float:
        return noise_of(self._qualities, self.target)

    @property
    def expected_disagreement(self) -> float:
        """On further samples. Counting the changes of class in a few dozen runs says too little.

        Small leads are about evenly spread, so the chance of losing one is its loss over their
        typical size.
        """
        before, after = np.array(sorted(self._leads)[: (len(self._leads) + 1) // 2]).T
        typical = max(float(before[-1]) / math.log(2), 1e-30)
        losses = np.nan_to_num(before - after, nan=math.inf)
        # A gain is as likely as a loss, so both tell how large the losses will be.
        return float(np.mean(1 - np.exp(-np.abs(losses) / typical)) / 2)

    def excess(self, foresees: bool) -> float:
        """How many times too much noise there is; at most 1 if the target is met."""
        pairs = zip(self._qualities, self.target.sqnr, strict=True)
        ratios = [_ratio(each.verdict.sqnr, least) for each, least in pairs if least is not None]
        if self.target.agreement is not None:
            allowed = max(1 - self.target.agreement, 1e-9)
            is_met = self._agreeing >= self.target.agreement * self.runs - 1e-9
            # Classes change in proportion to the errors, and so to the root of the noise.
            expected = (self.expected_disagreement / max(allowed, 0.005)) ** 2
            ratios.append(max(expected * foresees, 0 if is_met else 1.5))
        return max(ratios)

    def shortfalls(self) -> Iterator[str]:
        for (name, output), least in zip(self.outputs.items(), self.target.sqnr, strict=True):
            if least is not None and not output.sqnr >= least:
                where = f" in {output.part}" if output.part else ""
                sqnr = np.floor(10 * output.sqnr) / 10
                yield f'"{name}" is at {sqnr:.1f} dB{where}, where {least:g} are needed'
        if (agreement := self.target.agreement) is not None:
            share = min(self._agreeing / self.runs, 1 - self.expected_disagreement)
            if share < agreement:
                yield f"the top class agrees in about {share:.1%}, where {agreement:.1%} is needed"


def noise_of(qualities: Sequence[Quality], target: QualityTarget) -> float:
    """One number for all outputs, in which the effects of separate roundings add up."""
    return sum(
        quality.noise * 10 ** ((least or DEFAULT_SQNR) / 10)
        for number, (quality, least) in enumerate(zip(qualities, target.sqnr, strict=True))
        if least is not None or number == target.scores
    )


def _ratio(sqnr: float, least: float) -> float:
    return math.pow(10, min((least - sqnr) / 10, 30))
