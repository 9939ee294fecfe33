"""Extra tolerance after FAKE_QUANTIZE, where a float's last bit can move a value by a whole step.

Such steps move more values in the next layer, until two right runs round independently. They then
differ by about as much as quantizing changes either, which a run without it measures.
"""

import math
from typing import NamedTuple

import numpy as np

from nncli.checking.reference import Reference
from nncli.checking.tolerance import peak
from nncli.checking.tracing import result_in
from nncli.errors import NnapiError
from nncli.ops import extra

STEP = 1 / 127
"""The largest step, as a fraction of a tensor's largest value."""
MARGIN = 3
"""Each of two runs has the error of quantizing, and its largest value varies."""


class Allowance(NamedTuple):
    operation: int  # the first FAKE_QUANTIZE that the result depends on
    error: float


def allowances(reference: Reference) -> dict[int, Allowance]:
    """For each result of the main graph that depends on quantizing a computed value."""
    main, unrounded = reference.tracer.model.main, dict(reference.trace)
    found, depths = dict[int, Allowance](), dict[int, int]()
    for index, operation in enumerate(main.operations):
        causes = [found[i].operation for i in operation.inputs if i in found]
        rounds = operation.type == extra.FAKE_QUANTIZE and operation.inputs[0] not in main.inputs
        if rounds:
            unrounded[operation.outputs[0]] = unrounded[operation.inputs[0]]
        elif not causes:
            continue
        else:
            try:
                unrounded |= reference.tracer.part(main, [index], reference.devices)(unrounded)
            except NnapiError:
                break  # so later mismatches stand, and are reported
        depth = rounds + max(depths.get(i, 0) for i in operation.inputs)
        for result in operation.outputs:
            usual, other = result_in(reference.trace, result), result_in(unrounded, result)
            # A few values say little about an error's size, so the steps give a floor.
            error = STEP * math.sqrt(depth) * peak(usual)
            if usual.dtype.kind == "f" and usual.shape == other.shape:
                with np.errstate(invalid="ignore", over="ignore"):
                    error = max(error, MARGIN * peak(usual - other))
            found[result], depths[result] = Allowance(min(causes, default=index), error), depth
    return found
