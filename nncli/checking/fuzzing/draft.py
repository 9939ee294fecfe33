"""An operation under construction. A generator fills in its dimensions and values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nncli import limits
from nncli.checking.fuzzing.choices import Choices, Unfit
from nncli.checking.fuzzing.recipe import BuiltStep, Key, Recipe, RecipeStep, Role, Sample
from nncli.checking.fuzzing.values import (
    ANY,
    Domain,
    Quantization,
    cropped,
    random_quantization,
    random_values,
)
from nncli.model import (
    Array,
    ChannelQuantization,
    Dims,
    Operand,
    OperandType,
    Type,
    known_dtype,
    tensor,
)
from nncli.ops.arguments import Q8_CHANNEL, Q8_SIGNED, Argument, Bool, Choice, Image, Parameter
from nncli.ops.signature import expected_type
from nncli.ops.value import TO_NCHW, TO_NHWC

HIGHEST_NEW_RANK = 5  # used if the declaration sets no limit
HIGHEST_EXTRA_RANK = 6  # nncli's own operations exist for the ranks that attention uses
LARGEST_BATCH = 3
LINK_PROBABILITY = 0.8
IMAGE_PROBABILITY = 0.4  # rank 4 gets more than its share, as many operations take nothing else

# Builds the body of an IF or WHILE from its input, any steps to replay, and a seed.
BodyMaker = Callable[[Sample, Recipe | None, int], list[BuiltStep]]


@dataclass(frozen=True)
class GraphContext:
    """The graph that an operation is added to."""

    elements: int  # the approximate limit on a new tensor's size
    exact: bool  # the device's quantized results equal the reference's
    make_body: BodyMaker
    # The earlier tensors that the operation may read.
    pool: Mapping[Key, Sample] = field(default_factory=dict)
    anchor: Sample | None = None  # a tensor that the operation must read
    # Inside IF or WHILE: the result must have this tensor's type, shape and quantization.
    kept: Sample | None = None


@dataclass(frozen=True)
class Rescaling:
    """A result whose quantization is free, and is fitted to its real values."""

    least_scale: float
    real: Array | None  # the real values; None to compute them by running the operation in float32
    product: float | None  # the product of the input scales, if the result is a sum of products


class OperationDraft:
    """An operation under construction.

    Dimensions are in NHWC order here, whatever the layout. In a list of inputs, one is named like
    `xs[1]`.
    """

    def __init__(self, step: RecipeStep, surroundings: GraphContext) -> None:
        self.step = step
        self.surroundings = surroundings
        self.choices = Choices(step.seed, step.draws)
        self.operation = step.kind.declaration.name
        self.signature = step.kind.declaration.signature
        self.highest_new_rank = HIGHEST_EXTRA_RANK if step.kind.is_extra else HIGHEST_NEW_RANK
        self.types = dict(step.kind.row.types)
        self.form = self.choices.pick("form", self.signature.forms)

        self.samples: dict[str, Sample] = {}
        self.parameters: dict[str, Any] = {}  # subgraphs too
        self.bodies: dict[str, Recipe] = {}
        self.result_count = self.signature.output_forms[0].least
        self.result_operands: list[Operand] | None = None  # where the declaration leaves them open
        self.fixed: dict[str, Quantization] = {}
        self.rescalings: dict[str, Rescaling] = {}
        self.ignored = set(step.kind.declaration.open_results)  # results that are not compared
        # Real values, for tensors whose own scale does not give them.
        self.in_float: dict[str, Array] = {}
        self.aims_bias = False  # whether the bias is moved once the result's scale is known
        self.coarse_probability = 0.15
        self.channel_axis = 0  # of a new tensor with per-channel scales

    def has(self, name: str) -> bool:
        return any(argument.name == name for argument in self.form.arguments)

    def type_of(self, name: str) -> Type:
        declared = expected_type(self._argument(name), self.types)
        return self.types["T"] if declared is None else declared  # IF and WHILE take any

    def set(self, **parameters: Any) -> None:
        """Sets those of the parameters that the chosen form has."""
        self.parameters |= {name: value for name, value in parameters.items() if self.has(name)}

    def parameter(self, name: str, most: int = 3) -> Any:
        """A parameter's value, chosen from its declared range unless it has one already."""
        argument = self.signature.arguments.get(name)
        if not isinstance(argument, Parameter) or not self.has(name):
            return getattr(argument, "default", None)
        if name not in self.parameters:
            self.parameters[name] = self._choose(argument, most)
        return self.parameters[name]

    def real(self, name: str, low: float, high: float) -> float:
        """Sets a float parameter."""
        argument = self._argument(name)
        value = float(np.float16(self.choices.stream(name).uniform(low, high)))
        assert isinstance(argument, Parameter)
        if argument.default is not None and not self.choices.chance(f"{name}.unusual", 0.7):
            value = argument.default
        self.parameters[name] = value
        return value

    def axis(self, label: str, rank: int, may_be_negative: bool = True) -> int:
        """Picks an axis, which may be negative. Shrinking moves it towards the last axis."""
        axis = rank - 1 - self.choices.integer(label, 0, rank - 1)
        is_negative = may_be_negative and self.choices.chance(f"{label}.negative", 0.3)
        return axis - rank if is_negative else axis

    def extent(self, label: str, beside: int = 1) -> int:
        """Picks a dimension, for a tensor whose other dimensions multiply to `beside`."""
        return self.choices.extent(label, self.surroundings.elements // beside)

    def subject(self, name: str = "x", domain: Domain = ANY, multiples: Dims = ()) -> Dims:
        """Chooses the main input, and gives its dimensions, from which the others follow.

        Each dimension is a multiple of its entry in `multiples`.
        """
        ranks = self.ranks(name)
        source = self._subject_source(name)
        if source is None:
            dims = self._new_dims(name, ranks, multiples)
            is_constant = self.surroundings.pool and self.choices.chance(f"{name}.constant", 0.4)
            self._add_new(name, dims, domain, Role.CONSTANT if is_constant else Role.INPUT)
            return dims

        dims = source.value.shape
        if source.type != self.type_of(name) or len(dims) not in ranks:
            raise Unfit(f"{name} cannot be a {source.operand.describe()}")
        if self._is_nchw(name):
            dims = tuple(dims[axis] for axis in TO_NHWC)
        factors = multiples or (1,) * len(dims)
        if np.remainder(dims, factors).any() or not domain.admits(source.real):
            raise Unfit(f"{name} has unsuitable extents or values")
        self.choices.record(f"{name}.rank", len(dims), ranks[0])
        for axis in range(-len(dims), 0):
            self.choices.record(f"{name}.extent{axis}", dims[axis] // factors[axis], 1)
        self.samples[name] = source
        return dims

    def data(
        self, name: str, dims: Dims, domain: Domain = ANY, like: Sample | None = None
    ) -> Sample:
        """Chooses another input: an earlier tensor that fits, a new input, or a constant."""
        fitting = [
            sample
            for sample in self.surroundings.pool.values()
            if sample.value.shape == self._stored_dims(name, dims)
            and sample.type == self.type_of(name)
            and (like is None or sample.quantization == like.quantization)
            and domain.admits(sample.real)
        ]
        if source := self._data_source(name, fitting):
            self.samples[name] = source
            return source
        role = Role.CONSTANT if self.choices.chance(f"{name}.constant", 0.4) else Role.INPUT
        return self._add_new(name, dims, domain, role, like.quantization if like else None)

    def has_twin(self, sample: Sample) -> bool:
        """Whether the graph has another tensor of this type and shape."""
        return any(
            other is not sample
            and (other.type, other.value.shape) == (sample.type, sample.value.shape)
            for other in self.surroundings.pool.values()
        )

    def input(
        self, name: str, dims: Dims, domain: Domain = ANY, quantization: Quantization | None = None
    ) -> Sample:
        """A new input of the model."""
        return self._add_new(name, dims, domain, Role.INPUT, quantization)

    def weights(
        self, name: str, dims: Dims, domain: Domain = ANY, quantization: Quantization | None = None
    ) -> Sample:
        """A new tensor that is usually a constant."""
        return self._add_new(name, dims, domain, self._role(name), quantization)

    def given(
        self, name: str, stored: ArrayLike, scale: float = 0.0, zero_point: int = 0
    ) -> Sample:
        """Adds a tensor with values that the generator computed. It is usually a constant."""
        type = self.type_of(name)
        value = np.asarray(stored).astype(known_dtype(type))
        if self._is_nchw(name):
            value = np.ascontiguousarray(value.transpose(TO_NCHW))
        operand = tensor(type, value.shape, scale, zero_point, name=_bare(name))
        return self._add(name, operand, value, self._role(name), may_feed=False)

    def make_input(self, name: str) -> None:
        self.samples[name] = replace(self.samples[name], role=Role.INPUT)

    def recorded(self, name: str, dims: Dims) -> Array | None:
        """In a replay, the values that the tensor had, cut to these dimensions."""
        earlier = self.step.samples.get(name)
        return cropped(earlier.value, dims, self.step.keeps_end) if earlier else None

    def rescale(
        self,
        name: str = "y",
        least_scale: float = 0.0,
        real: Array | None = None,
        product: float | None = None,
    ) -> None:
        """Asks for a quantized result's scale and zero point to be fitted to its values."""
        self.rescalings[name] = Rescaling(least_scale, real, product)

    def fix(self, name: str, scale: float, unsigned_zero_point: int = 0) -> None:
        """Gives a quantized result the scale and zero point that NNAPI prescribes."""
        offset = 128 if self.type_of(name) is Q8_SIGNED else 0
        self.fixed[name] = scale, unsigned_zero_point - offset

    def ranks(self, name: str) -> range:
        declared = self._argument(name).rank or range(1, limits.RANK + 1)
        return range(declared, declared + 1) if isinstance(declared, int) else declared

    def _argument(self, name: str) -> Argument:
        return self.signature.arguments[_bare(name)]

    def _choose(self, argument: Parameter, most: int) -> Any:
        name = argument.name
        if isinstance(argument, Choice):
            return self.choices.pick(name, list(argument.among))
        if isinstance(argument, Bool):
            return self.choices.chance(name, 0.25 if name == "nchw" else 0.5)
        least = int(argument.min or 0)
        if not self.choices.chance(f"{name}.unusual", 0.6):
            return least
        return self.choices.integer(
            name, least, most if argument.max is None else int(argument.max)
        )

    def _role(self, name: str) -> Role:
        return Role.INPUT if self.choices.chance(f"{name}.input", 0.15) else Role.CONSTANT

    def _is_nchw(self, name: str) -> bool:
        return isinstance(self._argument(name), Image) and bool(self.parameter("nchw"))

    def _stored_dims(self, name: str, dims: Dims) -> Dims:
        return tuple(dims[axis] for axis in TO_NCHW) if self._is_nchw(name) else dims

    def _subject_source(self, name: str) -> Sample | None:
        if self.surroundings.anchor is not None:
            return self.surroundings.anchor
        earlier = self.step.samples.get(name)
        return earlier and self.surroundings.pool.get(earlier.key)

    def _data_source(self, name: str, fitting: Sequence[Sample]) -> Sample | None:
        if self.choices.is_replay:
            earlier = self.step.samples.get(name)
            return next((s for s in fitting if earlier and s.key == earlier.key), None)
        rng = self.choices.stream(f"{name}.source")
        others = [sample for sample in fitting if sample not in self.samples.values()]
        options = others or (fitting if rng.random() < 0.2 else [])
        is_linked = options and rng.random() < LINK_PROBABILITY
        return options[int(rng.integers(len(options)))] if is_linked else None

    def _new_dims(self, name: str, ranks: range, multiples: Dims) -> Dims:
        if not self.choices.is_replay:
            ranks = ranks[: self.highest_new_rank - ranks[0] + 1]
        if 4 in ranks:
            self.choices.favour(f"{name}.rank", 4, ranks[0], IMAGE_PROBABILITY)
        rank = self.choices.integer(f"{name}.rank", ranks[0], ranks[-1], plain=4)
        dims = list(multiples or (1,) * rank)
        for axis in self._axes_by_priority(name, rank):
            room = self.surroundings.elements // math.prod(dims)
            if rank >= 4 and axis == -rank:
                room = min(room, LARGEST_BATCH)
            dims[axis] *= self.choices.extent(f"{name}.extent{axis}", room)
        return tuple(dims)

    def _axes_by_priority(self, name: str, rank: int) -> list[int]:
        """The axes in a random order. The first to get a size can be the largest."""
        return [int(axis) - rank for axis in self.choices.stream(f"{name}.order").permutation(rank)]

    def _add_new(
        self,
        name: str,
        dims: Dims,
        domain: Domain,
        role: Role,
        quantization: Quantization | None = None,
    ) -> Sample:
        type, dims = self.type_of(name), self._stored_dims(name, dims)
        operand = tensor(type, dims, name=_bare(name))
        if type is Q8_CHANNEL:
            axis = min(self.channel_axis, len(dims) - 1)
            scales = self._channel_scales(name, dims[axis], domain)
            operand = replace(operand, channels=ChannelQuantization(axis, scales))
        elif operand.quantized or quantization:
            scale, zero_point = quantization or self._quantization(name, domain)
            operand = replace(operand, scale=scale, zero_point=zero_point)
        coarse = self.choices.chance("coarse", self.coarse_probability)
        value = self.recorded(name, dims)
        if value is None or value.dtype != known_dtype(type):
            value = random_values(self.choices.stream(name), operand, domain, coarse)
        is_bias = quantization and not operand.quantized  # no other int32 tensor has a scale
        may_feed = role is Role.INPUT and not (operand.channels or is_bias)
        return self._add(name, operand, value, role, may_feed)

    def _add(self, name: str, operand: Operand, value: Array, role: Role, may_feed: bool) -> Sample:
        self.samples[name] = Sample((self.step.seed, name), operand, value, role, None, may_feed)
        return self.samples[name]

    def _quantization(self, name: str, domain: Domain) -> Quantization:
        type, earlier = self.type_of(name), self.step.samples.get(name)
        assert isinstance(type, OperandType)
        if earlier and earlier.type == type:
            return earlier.quantization
        scale, zero_point = random_quantization(self.choices.stream(f"{name}.scale"), type, domain)
        return scale, 0 if self.choices.is_replay else zero_point

    def _channel_scales(self, name: str, count: int, domain: Domain) -> tuple[float, ...]:
        earlier = self.step.samples.get(name)
        if earlier and earlier.operand.channels:
            scales = np.array(earlier.operand.channels.scales)
            scales = cropped(scales, (count,), self.step.keeps_end)
        else:
            factors = 2 ** self.choices.stream(f"{name}.scale").uniform(-2, 1, count)
            scales = domain.most / 127 * factors
        return tuple(scales.tolist())


def _bare(name: str) -> str:
    return name.partition("[")[0]
