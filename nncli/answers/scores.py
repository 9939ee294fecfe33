"""Which output ranks the classes, where a model also returns an embedding or coordinates."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from nncli.answers.clues import origin_of
from nncli.errors import BadData
from nncli.model import Graph
from nncli.tensors.naming import listed

Clue = Callable[[str], object]  # whether an output, by its name, looks like the scores

# A box too may be called a prediction, or end in a logistic, so neither is a clue.
_NAMED_AS_SCORES = re.compile("logit|prob(?!e|lem)|softmax", re.IGNORECASE)
_CUT_OFF = "name that output logits, or keep only it: `nncli adapt MODEL scores.nnm --end-at NAME`"


def scores_output(
    graph: Graph,
    vectors: Sequence[str],
    is_needed: bool,
    clues: Sequence[Clue] = (),
    fix: str = _CUT_OFF,
) -> str | None:
    """`vectors` names the outputs that have the shape for it. The caller's `clues` come first.

    Beside other outputs, a vector counts only if a clue picks it, or if scores are needed and no
    other could hold them.
    """
    own: list[Clue] = [_NAMED_AS_SCORES.search, partial(_holds_probabilities, graph)]
    for clue in (*clues, *own):
        picked = list(filter(clue, vectors))
        if len(picked) == 1:
            return picked[0]
        vectors = picked or vectors
    if is_needed and len(vectors) > 1:
        raise BadData(f"several outputs could be the class scores: {listed(vectors)}", fix)
    return vectors[0] if vectors and (is_needed or len(graph.outputs) == 1) else None


def _holds_probabilities(graph: Graph, name: str) -> bool:
    op = origin_of(graph, graph.outputs[graph.output_names.index(name)])
    return op is not None and op.name in ("SOFTMAX", "LOG_SOFTMAX")
