"""Ways round the ranks to which LiteRT's kernels are limited."""

import math
from collections.abc import Callable, Sequence

from nncli.convert.tflite.exporter.emitter import Emitter
from nncli.convert.tflite.exporter.subgraph import TensorRef

XNNPACK_AXES = 6  # it claims an operator with more, and then fails
PADDED_AXES = MULTIPLIED_AXES = 5


def along(
    emitter: Emitter, xs: Sequence[TensorRef], axis: int, write: Callable[..., Sequence[TensorRef]]
) -> list[TensorRef]:
    """Calls `write` on each x as [all before the axis, the axis, all after it].

    Its results, which may differ from those in the middle only, get the other axes back.
    """
    dims = emitter.dims(xs[0])
    before, after = dims[:axis], dims[axis + 1 :]
    outer, inner = math.prod(before), math.prod(after)
    ys = write(*(emitter.reshape(x, (outer, emitter.dims(x)[axis], inner)) for x in xs))
    return [emitter.reshape(y, (*before, emitter.dims(y)[1], *after)) for y in ys]
