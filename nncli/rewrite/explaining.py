"""Why no rewrite replaced the operations that a device still refuses."""

from collections.abc import Iterator
from typing import NamedTuple

from nncli.model import Model, Place
from nncli.rewrite.bounds import Ranges
from nncli.rewrite.rule import Subject
from nncli.rewrite.search import Distance, Miss, Search, on_open_extents
from nncli.rewrite.storage import new_form

FOREIGN = "it is another format's operator, which nncli only carries"
ON_EXTENTS = "it computes extents that only a run tells"
NO_RULE = "no rewrite takes this operation"
IN_GROUP = (
    "the operations that share its int64 or high-rank tensors must all change with it, "
    "and one of them cannot, or may overflow"
)
ONLY_ALONE = "it works alone, but the whole model would not be left with fewer refusals"


class Unrewritten(NamedTuple):
    """An operation that is left: with each rule that was tried, or else why none was."""

    place: Place
    misses: tuple[Miss, ...]  # the nearest first
    reason: str = ""


def explain(model: Model, search: Search) -> Iterator[Unrewritten]:
    for graph in model.graphs:
        refusals = {n: refusal for n, refusal in enumerate(search.support(graph)) if refusal}
        if not refusals:
            continue
        largest, on_extents = Ranges(graph).magnitudes(), on_open_extents(graph)
        for number, refusal in refusals.items():
            operation, place = graph.operations[number], graph.place(number, model.numbers[graph])
            if not operation.is_declared or number in on_extents:
                yield Unrewritten(place, (), ON_EXTENTS if operation.is_declared else FOREIGN)
                continue
            used = operation.inputs + operation.outputs
            stored = {i: form for i in used if (form := new_form(graph.operands[i]))}
            otherwise = IN_GROUP if stored else ONLY_ALONE
            tried = search.misses(Subject(graph, operation, largest, stored), refusal, otherwise)
            is_ordinary = isinstance(operation.type, str) and not stored
            nearest: dict[str, Miss] = {}  # of a rule that is tried in several sizes
            for miss in sorted(tried, key=lambda miss: miss.distance):
                # That a rule for all operations fails says little about an ordinary one.
                if miss.rule.types or miss.distance is Distance.WORKS or not is_ordinary:
                    nearest.setdefault(miss.rule.id, miss)
            yield Unrewritten(place, tuple(nearest.values()), "" if nearest else NO_RULE)
