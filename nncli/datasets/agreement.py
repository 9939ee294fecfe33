"""How well two models agree over a data set. Agreement with a model is not accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nncli.checking.comparison.models import paired, real_pair
from nncli.checking.rewritten import RunningDifference
from nncli.datasets.scoring import scores_output
from nncli.errors import BadData
from nncli.model import Array, Model, format_shape


@dataclass
class WorstFile:
    file: str
    sqnr_db: float


@dataclass
class Agreement:
    """Totals over the files so far. Both models' shapes must be inferred."""

    first: Model
    second: Model
    files: int = 0
    outputs: dict[str, RunningDifference] = field(
        default_factory=dict
    )  # by the second model's names
    worst: dict[str, WorstFile] = field(default_factory=dict)
    disagreeing: list[str] = field(default_factory=list)  # the files whose best classes differ

    def __post_init__(self) -> None:
        self._pairs = paired(list(self.first.outputs), list(self.second.outputs))
        if not self._pairs:
            raise BadData("nothing can be compared, as the models share no output")
        scores = scores_output(self.second.main)
        self._scores = scores if scores in self._pairs else None

    @property
    def top1(self) -> float | None:
        """The share of the files that get the same best class, if the models are classifiers."""
        return 1 - len(self.disagreeing) / self.files if self._scores and self.files else None

    def add(self, file: str, expected: Mapping[str, Array], actual: Mapping[str, Array]) -> None:
        for name, twin in self._pairs.items():
            pair = real_pair(
                expected[twin], self.first.outputs[twin], actual[name], self.second.outputs[name]
            )
            if pair is None:
                shapes = format_shape(actual[name].shape), format_shape(expected[twin].shape)
                raise BadData(
                    f'output "{name}" is {shapes[0]}, but the first model\'s is {shapes[1]}'
                )
            alone = RunningDifference(name)
            alone.add(*pair)
            self.outputs.setdefault(name, RunningDifference(name)).add(*pair)
            if name not in self.worst or alone.sqnr < self.worst[name].sqnr_db:
                self.worst[name] = WorstFile(file, alone.sqnr)
            if name == self._scores and pair[0].argmax() != pair[1].argmax():
                self.disagreeing.append(file)
        self.files += 1
