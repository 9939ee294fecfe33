"""Running a model on one frame after another, with state that carries over."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nncli.errors import BadData, suggest
from nncli.model import Array, Model, agree
from nncli.ops import Catalog
from nncli.runtime.execution.inputs import InputBinder, Inputs

Run = Callable[..., dict[str, Array]]


def feedback(model: Model, feed: Mapping[str, str]) -> dict[str, str]:
    """Checks a map from outputs to the inputs that they feed. Gives each such input's output."""
    main, sources = model.main, dict[str, str]()
    for output, input in feed.items():
        for role, name, known in (
            ("output", output, main.output_aliases),
            ("input", input, main.input_aliases),
        ):
            if name not in known:
                raise BadData(f'the model has no {role} "{name}"', suggest(str(name), known))
        output, input = main.output_aliases[output], main.input_aliases[input]
        given, taken = model.outputs[output], model.inputs[input]
        if input in sources:
            raise BadData(f'input "{input}" is fed by both "{sources[input]}" and "{output}"')
        if given.type != taken.type or not agree(given.open_shape, taken.open_shape):
            wanted = f'input "{input}" is {taken.describe()}'
            raise BadData(f'output "{output}" is {given.describe()}, but {wanted}')
        if given.quantized and (given.scale, given.zero_point) != (taken.scale, taken.zero_point):
            raise BadData(f'output "{output}" is quantized otherwise than input "{input}"')
        sources[input] = output
    return sources


def silence(model: Model, name: str, catalog: Catalog) -> Array:
    """An input that stands for zeros. An open extent is 1."""
    operand = model.inputs[name]
    shape = [extent or 1 for extent in operand.shape or [1]]
    return np.full(shape, operand.zero_point, catalog.dtype(operand))


class ModelStream:
    """One sequence of runs, from one thread at a time. A run that fails changes nothing."""

    def __init__(
        self,
        model: Model,
        catalog: Catalog,
        run: Run,
        initial: Sequence[Array],
        feed: Mapping[str, str],
    ) -> None:
        """`run` takes the state after the model's inputs, and gives the next after its outputs."""
        self._main, self._run, self._initial = model.main, run, initial
        self._in_order = InputBinder(model.main, catalog).in_order
        self._sources = feedback(model, feed)
        self._silence = {name: silence(model, name, catalog) for name in self._sources}
        self.reset()

    def reset(self) -> None:
        """Starts a new sequence."""
        self._state, self._fed = self._initial, self._silence

    def run(
        self, inputs: Inputs, *, timeout: float | None = None, loop_timeout: float | None = None
    ) -> dict[str, Array]:
        """Like `CompiledModel.run`. Inputs that are fed back may be left out."""
        names = self._main.input_names
        others = [name for name in names if name not in self._fed]
        if isinstance(inputs, Sequence) and len(inputs) == len(others):
            inputs = dict(zip(others, inputs, strict=True))
        if isinstance(inputs, Mapping):
            given = {self._main.input_aliases.get(name) for name in inputs}
            inputs = {**inputs, **{name: x for name, x in self._fed.items() if name not in given}}
        arrays = [*self._in_order(inputs), *self._state]
        results = list(self._run(arrays, timeout=timeout, loop_timeout=loop_timeout).values())
        outputs = dict(zip(self._main.output_names, results, strict=False))
        self._state = results[len(outputs) :]
        self._fed = {name: outputs[source].copy() for name, source in self._sources.items()}
        return outputs
