"""Testing a profile against its device, on operations that the recording did not ask about."""

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from nncli.checking.fuzzing.examples import random_examples
from nncli.checking.fuzzing.recipe import Kind
from nncli.devices import Driver
from nncli.devices.driver import support_of
from nncli.devices.probing.asking import Asker
from nncli.workflows.recording.examples import as_use

FIRST_SEED = 1_000  # beyond those of the recording's own examples
LISTED_SHARE = 0.75  # the rest are drawn from every operation and type, and are easier to get right


@dataclass(frozen=True)
class Agreement:
    tested: int
    agreed: int
    taken_by_device: int
    # The number of disagreements, by operation.
    only_device_takes: Mapping[str, int]
    only_profile_takes: Mapping[str, int]


def agreement(
    relaxed: Asker,
    strict: Asker,
    profile: Driver,
    kinds: Sequence[Kind],
    listed: Collection[Kind],
    count: int,
) -> Agreement:
    """Every other operation is asked about as part of a relaxed model."""
    rng = random.Random(0)
    pools = list(listed) or kinds, kinds
    drawn = [rng.choice(pools[rng.random() > LISTED_SHARE]) for _ in range(2 * count)]
    uses = (
        as_use(m, profile.info.feature_level)
        for m in random_examples(drawn, len(drawn), FIRST_SEED)
    )
    graphs = [use.graph for use in islice(filter(None, uses), count)]
    wrong: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    answers = []
    for asker, some in ((relaxed, graphs[::2]), (strict, graphs[1::2])):
        for graph, is_taken in zip(some, map(all, asker.ask(some)), strict=True):
            answers.append(is_taken)
            if is_taken == any(support_of(profile, graph, asker is relaxed)):
                wrong[is_taken][graph.operations[0].type_name] += 1
    agreed = len(graphs) - wrong[True].total() - wrong[False].total()
    only_device, only_profile = (dict(wrong[side].most_common()) for side in (True, False))
    return Agreement(len(graphs), agreed, sum(answers), only_device, only_profile)
