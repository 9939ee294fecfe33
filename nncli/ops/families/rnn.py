"""Plain recurrent layers, and SVDF."""

from collections.abc import Iterator, Sequence

import numpy as np

from nncli.model import Array, Shape
from nncli.ops.arguments import F16, F32, FL1, FL3, Int, Tensor
from nncli.ops.common.extents import shapes_fit
from nncli.ops.common.recurrence import (
    AUX_SEQUENCE,
    MERGE_OUTPUTS,
    NONLINEARITY,
    ONE_STEP,
    SEQUENCE,
    TIME_MAJOR,
    Bidirectional,
    Cell,
    CellInput,
    Nonlinearity,
    Tensors,
    Unidirectional,
    aux_weights_paired,
    layouts_of,
    on_both_sides,
    sequence_outputs,
    tensors,
)
from nncli.ops.common.rules import require_extent
from nncli.ops.declaration import operation, rule
from nncli.ops.violation import Violation

STATE = CellInput("state", ("batch", "units"))
CELL = (
    CellInput("weights", ("units", "inputs")),
    CellInput("recurrent_weights", ("units", "units")),
    CellInput("bias", ("units",)),
    STATE,
)
AUX_WEIGHTS = CellInput("aux_weights", ("units", "aux inputs"), optional=True)


class RnnCell(Cell):
    states = (STATE.name,)

    def android_faults(self) -> Iterator[Violation]:
        """Android's CPU aborts on the activation RELU1."""
        if self.activation is Nonlinearity.RELU1:
            yield Violation(
                "Android's CPU aborts on an RNN with the activation RELU1", rule="relu1"
            )

    def step(self, given: Tensors) -> Sequence[Array]:
        total = given["bias"] + given["x"] @ given["weights"].T
        if "aux_weights" in given:
            total += given["aux"] @ given["aux_weights"].T
        return [self.activate(total + given["state"] @ given["recurrent_weights"].T)]


class OneStep(Cell):
    outputs = (Tensor("state_out", "T"), Tensor("y", "T"))
    types = {FL1: [F32], FL3: [F16]}


@operation("RNN", code=24)
class Rnn(RnnCell, OneStep):
    """One step of y = activation(weights · x + recurrent_weights · state + bias), the new state."""

    inputs = (*tensors([ONE_STEP, *CELL]), NONLINEARITY)
    layouts = layouts_of(ONE_STEP, *CELL)
    rules = (shapes_fit(layouts),)

    def shape(self) -> list[Shape]:
        return [self.extents.dims("batch", "units")] * 2

    def compute(self, given: Tensors) -> Sequence[Array]:
        (y,) = self.step(given)
        return y, y


@operation("UNIDIRECTIONAL_SEQUENCE_RNN", code=93)
class UnidirectionalSequenceRnn(RnnCell, Unidirectional):
    """RNN over each step of a sequence. With time_major, time comes before batch in x and y."""

    inputs = (*tensors([SEQUENCE, *CELL]), NONLINEARITY, Int("time_major", min=0, max=1, default=0))
    outputs = sequence_outputs([STATE])
    layouts = layouts_of(SEQUENCE, *CELL)
    rules = (shapes_fit(layouts),)


@operation("BIDIRECTIONAL_SEQUENCE_RNN", code=43)
class BidirectionalSequenceRnn(RnnCell, Bidirectional):
    """One RNN forward over a sequence, and another backward.

    Both weigh aux beside x; if aux has no weights, the backward one reads it instead of x.
    With time_major, time comes before batch in x, aux, y and bw_y.
    """

    parts = (SEQUENCE, *on_both_sides(*CELL), AUX_SEQUENCE, *on_both_sides(AUX_WEIGHTS))
    inputs = (*tensors(parts), NONLINEARITY, TIME_MAJOR, MERGE_OUTPUTS)
    outputs = sequence_outputs([STATE], bidirectional=True)
    layouts = layouts_of(*parts)
    aux_weights = AUX_WEIGHTS.name
    rules = (shapes_fit(layouts), aux_weights_paired(aux_weights))


@operation("SVDF", code=27)
class Svdf(OneStep):
    """One step of a low-rank filter over time.

    Each filter weighs x by weights_feature, and its latest results, which the state holds, by
    weights_time. A unit is the sum of `rank` filters in a row.
    """

    parts = (
        ONE_STEP,
        CellInput("weights_feature", ("filters", "inputs")),
        CellInput("weights_time", ("filters", "memory")),
        CellInput("bias", ("units",), optional=True),
        CellInput("state", ("batch", "filters × memory")),
    )
    inputs = (*tensors(parts), Int("rank", min=1), NONLINEARITY)
    layouts = layouts_of(*parts)
    rules = (shapes_fit(layouts),)

    @rule
    def whole_units(self) -> None:
        """There are rank filters for each unit."""
        filters = self.weights_feature.extent(0)
        if filters % self.rank:
            raise Violation(f"rank is {self.rank}, but must divide the {filters} filters")
        if self.bias is not None:
            require_extent(self.bias, 0, filters // self.rank, "filters / rank")

    @rule
    def state_holds_memory(self) -> None:
        """The state has a value for each of weights_time."""
        require_extent(self.state, 1, self.weights_time.size, "filters × memory")

    def shape(self) -> list[Shape]:
        batch, filters, memory = self.extents.dims("batch", "filters", "memory")
        return [(batch, filters * memory), (batch, filters // self.rank)]

    def step(self, given: Tensors) -> Sequence[Array]:
        x, weights_time = given["x"], given["weights_time"]
        history = given["state"].reshape(len(x), *weights_time.shape).copy()
        history[:, :, -1] = x @ given["weights_feature"].T
        filtered = (history * weights_time).sum(axis=2)
        y = filtered.reshape(len(x), -1, self.rank).sum(axis=2) + given.get("bias", 0)
        aged = np.pad(history[:, :, 1:], [(0, 0), (0, 0), (0, 1)])
        return aged.reshape(len(x), -1), self.activate(y)

    compute = step
