"""Ending a run with an error."""

from typing import NoReturn

from nncli.model import Array, Shape
from nncli.ops import extra
from nncli.ops.arguments import FL3, Q8, Many, Tensor
from nncli.ops.declaration import Kernel, Op, operation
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
