"""Putting the questions of many searches to a device, in few batches and each only once."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

from nncli.container import digest
from nncli.devices.probing.use import Use
from nncli.model import Graph, Model

T = TypeVar("T")

# For each operation of each graph, whether the device takes it. One call is one round trip.
Accepts = Callable[[Sequence[Graph]], Sequence[Sequence[bool]]]
# Yields what it wants to ask, is sent the answers, and returns what it has found. None stands for
# a use that is not valid NNAPI, and counts as refused.
Search = Generator[Sequence[Use | None], list[bool], T]


def key_of(graph: Graph) -> bytes:
    return digest(Model(graph))


class Asker:
    def __init__(self, accepts: Accepts) -> None:
        self._accepts = accepts
        self._answers: dict[bytes, Sequence[bool]] = {}

    def ask(self, graphs: Sequence[Graph]) -> list[Sequence[bool]]:
        keys = list(map(key_of, graphs))
        pairs = zip(keys, graphs, strict=True)
        if new := {key: graph for key, graph in pairs if key not in self._answers}:
            self._answers.update(zip(new, self._accepts(list(new.values())), strict=True))
        return [self._answers[key] for key in keys]

    def run(self, searches: Iterable[Search[T]]) -> list[T]:
        """Advances the searches side by side, so that they share each round trip."""
        running = dict(enumerate(searches))
        results: dict[int, T] = {}
        replies: dict[int, list[bool]] = {}
        while running:
            questions = {}
            for number, search in list(running.items()):
                try:
                    questions[number] = search.send(replies[number]) if replies else next(search)
                except StopIteration as stop:
                    results[number] = stop.value
                    del running[number]
            graphs = [use.graph for uses in questions.values() for use in uses if use]
            answers = map(all, self.ask(graphs))
            replies = {
                number: [use is not None and next(answers) for use in uses]
                for number, uses in questions.items()
            }
        return [results[number] for number in sorted(results)]


def last_accepted(steps: Sequence[T], make: Callable[[T], Use | None], known: int) -> Search[T]:
    """Bisects steps that the device takes up to some point. It takes `steps[known]`."""
    low, high = known, len(steps)
    while high - low > 1:
        middle = (low + high) // 2
        (is_accepted,) = yield [make(steps[middle])]
        low, high = (middle, high) if is_accepted else (low, middle)
    return steps[low]
