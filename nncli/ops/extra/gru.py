"""The gated recurrent unit, which NNAPI and TFLite both lack."""

from collections.abc import Iterator, Sequence

from nncli.model import Array
from nncli.ops import extra
from nncli.ops.arguments import Bool, Choice, Float, Tensor
from nncli.ops.common.extents import shapes_fit
from nncli.ops.common.recurrence import (
    FUNCTIONS,
    SEQUENCE,
    TIME_MAJOR,
    CellInput,
    Nonlinearity,
    Tensors,
    Unidirectional,
    layouts_of,
    tensors,
)
from nncli.ops.declaration import Need, operation
from nncli.ops.families.rnn import STATE

GATES = ("update", "reset", "new")
OF_EACH_GATE = (
    CellInput("input_to_{}", ("units", "inputs")),
    CellInput("recurrent_to_{}", ("units", "units")),
    CellInput("{}_bias", ("units",)),
    CellInput("{}_recurrent_bias", ("units",)),
)
CELL = (*(CellInput(p.name.format(g), p.layout) for p in OF_EACH_GATE for g in GATES), STATE)


@operation("SEQUENCE_GRU", code=extra.SEQUENCE_GRU.code)
class SequenceGru(Unidirectional):
    """A gated recurrent unit over each step of a sequence.

    The next state is new + update × (state − new). The reset gate multiplies the state before the
    new gate weighs it, or with resets_last the weighed state and its bias. A clip above 0 limits
    what each activation takes. With time_major, time comes before batch in x and y.
    """

    inputs = (
        *tensors([SEQUENCE, *CELL]),
        Choice("activation", among=Nonlinearity, default=Nonlinearity.TANH),
        Choice("gate_activation", among=Nonlinearity, default=Nonlinearity.SIGMOID),
        Float("clip", like="T", min=0, default=0.0),
        Bool("resets_last", default=False),
        TIME_MAJOR,
    )
    outputs = (Tensor("y", "T"), Tensor("state_out", "T"))
    layouts = layouts_of(SEQUENCE, *CELL)
    rules = (shapes_fit(layouts),)
    states = (STATE.name,)

    def needs(self) -> Iterator[Need]:
        return iter(())

    def step(self, given: Tensors) -> Sequence[Array]:
        def weighed(gate: str, h: Array) -> Array:
            total: Array = h @ given[f"recurrent_to_{gate}"].T + given[f"{gate}_recurrent_bias"]
            return total

        def total(gate: str, recurrent: Array) -> Array:
            x: Array = given["x"] @ given[f"input_to_{gate}"].T + given[f"{gate}_bias"] + recurrent
            return x.clip(-self.clip, self.clip) if self.clip else x

        state, opened = given["state"], FUNCTIONS[self.gate_activation]
        update, reset = (opened(total(gate, weighed(gate, state))) for gate in GATES[:2])
        kept = reset * weighed("new", state) if self.resets_last else weighed("new", reset * state)
        new = self.activate(total("new", kept))
        return [new + update * (state - new)]
