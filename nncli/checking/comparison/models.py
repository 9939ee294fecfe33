"""One model against another: what changed, and how far each tensor that they share has moved.

Tensors are matched by name and compared as real values, so quantization and rewrites do not matter.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncli.checking.judge import Judge, Judgement
from nncli.checking.rewritten import carried_over
from nncli.checking.tracing import Devices, Trace, Tracer, result_in, tensor_names
from nncli.errors import BadData, NnapiError
from nncli.graph import Validation
from nncli.graph.description import TensorDescription, describe
from nncli.model import Array, Dims, Graph, Model, Operand, Place, format_shape, tensor
from nncli.ops.arguments import F32
from nncli.ops.value import TO_NCHW, TO_NHWC
from nncli.rewrite.resizing import needs_resizing
from nncli.tensors import real_values

LEAST_INPUT_SQNR = 20.0  # in dB; below it, the models were not given the same values
_REAL, _REAL_OUTPUT = tensor(F32), tensor(F32, name="output")


@dataclass(frozen=True)
class Structure:
    feature_level: int | None
    constant_bytes: int
    multiply_accumulates: int  # of the operations with known shapes
    operations: Mapping[str, int]  # by type
    inputs: list[TensorDescription]
    outputs: list[TensorDescription]


def structure_of(validation: Validation) -> Structure:
    graphs = describe(validation).graphs
    operations = [operation for graph in graphs for operation in graph.operations]
    return Structure(
        validation.feature_level,
        sum(graph.constant_bytes for graph in graphs),
        sum(operation.multiply_accumulates or 0 for operation in operations),
        dict(Counter(operation.type for operation in operations).most_common()),
        graphs[0].inputs,
        graphs[0].outputs,
    )


def paired(first: Sequence[str], second: Sequence[str]) -> dict[str, str]:
    """Maps names in `second` to names in `first`.

    Equal names match. The rest match in order, if both sides have the same number left.
    """
    pairs = {name: name for name in second if name in first}
    rest = [[name for name in names if name not in pairs] for names in (second, first)]
    if len(rest[0]) == len(rest[1]):
        pairs |= zip(*rest, strict=True)
    return {name: pairs[name] for name in second if name in pairs}


def laid_out(array: Array, dims: Dims) -> Array | None:
    """Gives the array the shape `dims`, by switching NCHW and NHWC or changing dimensions of 1.

    Gives None if that is not enough.
    """
    if array.shape == dims:
        return array
    for order in (TO_NHWC, TO_NCHW) if array.ndim == 4 else ():
        if array.transpose(order).shape == dims:
            return array.transpose(order)
    is_alike = [n for n in array.shape if n != 1] == [n for n in dims if n != 1]
    return array.reshape(dims) if is_alike else None


def are_stored_alike(a: Operand, b: Operand) -> bool:
    return (a.type, a.scale, a.zero_point) == (b.type, b.scale, b.zero_point)


def _as_stored(array: Array, source: Operand, target: Operand, dims: Dims) -> Array | None:
    """Converts an array from `source`'s type, quantization and layout to those of `target`."""
    moved = laid_out(array, dims)
    if moved is None or are_stored_alike(source, target):
        return moved
    return carried_over(moved, source, replace(target, shape=source.shape))


def inputs_for(
    second: Model,
    first: Model,
    arrays: Sequence[Array | None],
    recode: Callable[[str, Array, Operand], Array | None] = lambda *_: None,
) -> list[Array | None]:
    """The second model's inputs, with the real values that `arrays` give the first.

    `recode` may give other real values for an input of the second model.
    """
    given = dict(zip(first.inputs, arrays, strict=True))
    pairs = paired(list(first.inputs), list(second.inputs))
    inputs: list[Array | None] = []
    for name, operand in second.inputs.items():
        if name not in pairs:
            raise BadData(f'the first model has no input that corresponds to "{name}"')
        array = given[pairs[name]]
        if array is not None:
            source, shape = first.inputs[pairs[name]], array.shape
            if (real := recode(name, array, source)) is not None:
                array, source = real, tensor(F32, source.shape)
            dims = shape if needs_resizing(operand, shape) else operand.dims or shape
            array = _as_stored(array, source, operand, dims)
            if array is None:
                raise BadData(
                    f'input "{name}" is {format_shape(operand.shape)}, '
                    f"but the first model's is {format_shape(shape)}",
                    "with an image as --input, add --raw-other to resize it for each model "
                    "separately",
                )
        inputs.append(array)
    return inputs


def real_pair(
    expected: Array, source: Operand, actual: Array, target: Operand
) -> tuple[Array, Array] | None:
    """The real values of both, in the second one's shape; None if the shapes do not correspond."""
    wanted = laid_out(real_values(expected, source), actual.shape)
    if wanted is None:
        return None
    return wanted.astype(np.float64), real_values(actual, target).astype(np.float64)


@dataclass(frozen=True)
class SharedTensor(Place):
    """A result of the second model that the first has too. Errors are in real values."""

    tensor: str
    # Measured with both models restarted from the same values at the previous shared tensors.
    own: Judgement | None
    accumulated: Judgement


@dataclass(frozen=True)
class ModelComparison:
    outputs: Mapping[str, Judgement]
    tensors: list[SharedTensor]
    notes: list[str]


@dataclass(frozen=True)
class Side:
    """A model with the devices that run it, and its inputs."""

    tracer: Tracer
    devices: Devices
    inputs: Sequence[Array | None]
    recoded: Collection[str] = ()  # inputs that are meant to differ from the other model's

    @property
    def main(self) -> Graph:
        return self.tracer.model.main

    def trace(self, outputs_only: bool) -> Trace:
        if not outputs_only:
            return self.tracer.trace(self.inputs, self.devices)
        given = dict(zip(self.main.inputs, self.inputs, strict=True))
        compiled = self.tracer.compile(self.tracer.model, self.devices)
        return given | self.tracer.unmodified(compiled)(given)


def real_judge(
    model: Model, atol: float | None, rtol: float | None, min_sqnr: float | None
) -> Judge:
    """A judge of real values. Two models have no default tolerance, so a missing one is 0."""
    if (atol, rtol) != (None, None):
        atol, rtol = atol or 0, rtol or 0
    return Judge(model, atol, rtol, min_sqnr, by_parts=[_REAL_OUTPUT])


def compare_models(
    first: Side,
    second: Side,
    judge: Judge,
    advance: Callable[[], None] = lambda: None,
    outputs_only: bool = False,
) -> ModelComparison:
    """`advance` is called after each operation of either model."""
    return _Pairing(first, second, judge, outputs_only).run(advance)


class _Pairing:
    def __init__(self, first: Side, second: Side, judge: Judge, outputs_only: bool) -> None:
        self._first, self._second, self._judge = first.main, second.main, judge
        self._sides, self._outputs_only = (first, second), outputs_only
        self._expected, self._actual = first.trace(outputs_only), second.trace(outputs_only)
        self._notes: list[str] = []

    def run(self, advance: Callable[[], None]) -> ModelComparison:
        first, second = self._first, self._second
        inputs = _edges(first.input_names, first.inputs, second.input_names, second.inputs)
        outputs = _edges(first.output_names, first.outputs, second.output_names, second.outputs)
        for name, index in zip(second.input_names, second.inputs, strict=True):
            if name in self._sides[1].recoded:
                del inputs[index]
            elif (
                index in inputs
                and (sqnr := self._input_sqnr(inputs[index], index)) < LEAST_INPUT_SQNR
            ):
                self._notes.append(
                    f'input "{name}" does not hold the same real values in both models '
                    f"(SQNR {sqnr:.1f} dB); see --mean, --std and --raw-other"
                )
                del inputs[index]  # one may be raw pixels, so each model keeps its own
        judged = {}
        for name, index in zip(second.output_names, second.outputs, strict=True):
            if index not in outputs:
                self._notes.append(f'the first model has no output that corresponds to "{name}"')
            else:
                traces = self._expected, self._actual
                judged[name] = self._measure(outputs[index], index, *traces, _REAL_OUTPUT)
        self._notes += [
            f'the second model has no output that corresponds to "{name}"'
            for name, index in zip(first.output_names, first.outputs, strict=True)
            if index not in outputs.values()
        ]
        tensors = [] if self._outputs_only else list(self._shared(inputs, outputs, advance))
        return ModelComparison(judged, tensors, self._notes)

    def _input_sqnr(self, twin: int, index: int) -> float:
        if self._actual[index] is None or self._expected[twin] is None:
            return np.inf
        return self._measure(twin, index, self._expected, self._actual).sqnr

    def _shared(
        self, inputs: dict[int, int], outputs: dict[int, int], advance: Callable[[], None]
    ) -> Iterator[SharedTensor]:
        first, second = self._first, self._second
        theirs, names = _named_results(first), tensor_names(second)
        twins = {i: theirs[name] for name, i in _named_results(second).items() if name in theirs}
        twins |= outputs
        # To measure own errors, both models read the first one's values, rounded as the second
        # stores them.
        held, rounded = {}, {}
        for index, twin in (twins | inputs).items():
            source, target = first.operands[twin], second.operands[index]
            expected, actual = self._expected[twin], self._actual[index]
            if expected is None or actual is None:
                continue
            stored = (
                actual if index in inputs else _as_stored(expected, source, target, actual.shape)
            )
            back = None if stored is None else _as_stored(stored, target, source, expected.shape)
            if stored is not None and back is not None:
                held[index], rounded[twin] = stored, back
            elif index not in inputs:
                self._notes.append(f'"{names[index]}" has another shape in each model')
        wanted = self._own_results(self._sides[0], self._expected, rounded, advance)
        own = self._own_results(self._sides[1], self._actual, held, advance)

        for number, operation in enumerate(second.operations):
            for index in (index for index in operation.outputs if index in held):
                twin = twins[index]
                is_known = index in own and twin in wanted
                yield SharedTensor(
                    **vars(second.place(number)),
                    tensor=names[index],
                    own=self._unjudged(twin, index, wanted, own) if is_known else None,
                    accumulated=self._unjudged(twin, index, self._expected, self._actual),
                )

    def _own_results(
        self, side: Side, trace: Trace, shared: dict[int, Array], advance: Callable[[], None]
    ) -> dict[int, Array]:
        """Runs each operation again, reading the values in `shared` instead of those in `trace`."""
        values, results = {**trace, **shared}, dict[int, Array]()
        for number, operation in enumerate(side.main.operations):
            read = [(values.get(i), trace.get(i)) for i in operation.inputs]
            written = {index: result_in(trace, index) for index in operation.outputs}
            if not all(a is b or np.array_equal(np.asarray(a), np.asarray(b)) for a, b in read):
                try:
                    written = side.tracer.part(side.main, [number], side.devices)(values)
                except NnapiError as error:
                    self._notes.append(
                        f"an operation's own error could not be measured: {error.message}"
                    )
                    written = {}
            results |= written
            values |= {index: array for index, array in written.items() if index not in shared}
            advance()
        return results

    def _measure(
        self, twin: int, index: int, wanted: Trace, found: Trace, kind: Operand = _REAL
    ) -> Judgement:
        expected, actual = result_in(wanted, twin), result_in(found, index)
        pair = real_pair(expected, self._first.operands[twin], actual, self._second.operands[index])
        expected, actual = pair or (expected, actual)
        difference = self._judge.measure(actual, expected, kind)
        has_bound = (self._judge.atol, self._judge.min_sqnr) != (None, None)
        return difference if has_bound or not pair else replace(difference, mismatch=None)

    def _unjudged(self, twin: int, index: int, wanted: Trace, found: Trace) -> Judgement:
        return replace(self._measure(twin, index, wanted, found), mismatch=None)


def _edges(
    first_names: Sequence[str], first: Sequence[int], names: Sequence[str], second: Sequence[int]
) -> dict[int, int]:
    """Maps the second graph's inputs or outputs to the first one's, by operand index."""
    pairs = paired(first_names, names).items()
    return {second[names.index(name)]: first[first_names.index(twin)] for name, twin in pairs}


def _named_results(graph: Graph) -> dict[str, int]:
    """Maps names to results.

    An unnamed result takes its operation's name, and of several with the same name the last wins.
    """
    named = {
        graph.operands[index].name or (operation.name if len(operation.outputs) == 1 else ""): index
        for operation in graph.operations
        for index in operation.outputs
    }
    return {name: index for name, index in named.items() if name}
