"""Every operation of nncli's own extension, and the two that belong to no family."""

from typing import NoReturn

from nncli.model import Array, Shape
from nncli.ops import extra
from nncli.ops.arguments import FL3, Q8, Float, Many, Tensor
from nncli.ops.catalog import declared_in
from nncli.ops.declaration import Kernel, Op, operation
from nncli.ops.extra import functions, gru, indexing, low_bit, lstm, shapes, suppression, widened
from nncli.ops.families import detection
from nncli.ops.traits import Trait
from nncli.ops.violation import Violation


@operation("FAIL", code=extra.FAIL.code)
class Fail(Op):
    """Stops the run with a message, given as UTF-8 bytes.

    It stands for a branch of IF that cannot run with the shapes that a model was imported for.
    """

    inputs = (Tensor("message", Q8, rank=1),)
    outputs = (Many("ys", None),)
    types = {FL3: [()]}
    traits = Trait.COPIES

    def shape(self) -> list[Shape]:
        return [y.shape for y in self.ys]

    def kernel(self) -> Kernel:
        def fail(message: Array) -> NoReturn:
            raise Violation(message.tobytes().decode(errors="replace"))

        return fail


@operation("DETECTION_POSTPROCESSING", code=extra.DETECTION_POSTPROCESSING.code)
class DetectionPostprocessing(detection.DetectionPostprocessing):
    """DETECTION_POSTPROCESSING whose score_threshold may be negative, to keep a score of 0."""

    inputs = tuple(
        Float("score_threshold", like="T")
        if getattr(each, "name", "") == "score_threshold"
        else each
        for each in detection.DetectionPostprocessing.inputs
    )


OPERATIONS: tuple[type[Op], ...] = (
    Fail,
    DetectionPostprocessing,
    *(
        each
        for family in (functions, gru, indexing, low_bit, lstm, shapes, suppression)
        for each in declared_in(family)
    ),
    *widened.declarations(),
)
