"""Building one step of a recipe: generating its operands, and running it on the reference."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from enum import Enum

import numpy as np

from nncli.checking.fuzzing.aiming import aimed_bias, aimed_scale
from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.conditioning import (
    FEW_ELEMENTS,
    NoisyInterpreter,
    is_tame,
    require_finite,
    require_stable,
)
from nncli.checking.fuzzing.draft import GraphContext, OperationDraft
from nncli.checking.fuzzing.generators import generate
from nncli.checking.fuzzing.recipe import BuiltStep, RecipeStep, Role, Sample, assemble, free_inputs
from nncli.checking.fuzzing.values import (
    ANY,
    Quantization,
    covering,
    random_quantization,
    share_held,
)
from nncli.devices import Interpreter, Options
from nncli.errors import NnapiError
from nncli.graph.arrangement import arrange_inputs
from nncli.model import Array, Graph, Operand, OperandType, tensor
from nncli.ops import Clock, Trait, Value, Violation, has_trait
from nncli.ops.arguments import F32, Parameter
from nncli.ops.numerics.activation import Activation
from nncli.ops.numerics.quantization import Multiplier, centred, product_multipliers

LARGEST_GROWTH = 8  # a result may be this many times larger than the limit on new tensors
# The share of a result that must not saturate, if a loop or a branch imposes its quantization.
LEAST_SHARE_HELD = 0.9
OPTIONS = Options(max_memory=2**26)
FLAT = ("FILL", "SHAPE")  # their results may be the same everywhere
UNKNOWN_YET = np.empty(0)


def build(step: RecipeStep, surroundings: GraphContext) -> BuiltStep:
    draft = OperationDraft(step, surroundings)
    try:
        generate(draft)
        for argument in draft.form.arguments:
            if isinstance(argument, Parameter):
                draft.parameter(argument.name)
        operands = draft.result_operands or [
            _result_operand(draft, n) for n in _result_names(draft)
        ]
        if draft.aims_bias:
            _aim_bias(draft, operands[0])
        inputs = _with_late_parameters(draft, _arranged(draft, draft.samples))
        results = _evaluated(draft, inputs, operands)
    except (Violation, NnapiError, NotImplementedError) as error:  # the last if it has no kernel
        raise Unfit(str(error)) from None

    is_exposed = draft.choices.chance("exposed", 0.15)
    samples = draft.samples | {result.key[1]: result for result in results}
    record = RecipeStep(
        step.kind, step.seed, draft.choices.draws, samples, draft.bodies, _notable(draft)
    )
    return BuiltStep(record, inputs, results, is_exposed)


def _notable(draft: OperationDraft) -> dict[str, object]:
    """The parameters that are not at their defaults, as plain data."""
    plain = {
        name: value.name if isinstance(value, Enum) else np.asarray(value).tolist()
        for name, value in draft.parameters.items()
        if isinstance(argument := draft.signature.arguments[name], Parameter)
        and not np.array_equal(value, argument.default)
    }
    return {a.name: plain[a.name] for a in draft.form.arguments if a.name in plain}


def _arranged(draft: OperationDraft, samples: Mapping[str, Sample]) -> list[Sample | Operand]:
    """The operation's inputs in NNAPI's order."""
    # Two arguments may be the same sample, or share an operand, so each gets its own copy.
    stand_ins = {name: replace(sample.operand) for name, sample in samples.items()}
    many = [stand_ins[f"xs[{n}]"] for n in range(sum("[" in name for name in samples))]
    named = {name: operand for name, operand in stand_ins.items() if "[" not in name}
    operands, _ = arrange_inputs(draft.step.kind.declaration, many, named | draft.parameters)
    behind = {stand_ins[name]: sample for name, sample in samples.items()}
    return [behind.get(operand, operand) for operand in operands]


def _with_late_parameters(
    draft: OperationDraft, inputs: Sequence[Sample | Operand]
) -> list[Sample | Operand]:
    """Sometimes makes parameters into inputs of the model, instead of constants."""
    if draft.surroundings.kept is not None or not draft.choices.chance("late", 0.08):
        return list(inputs)

    def late(position: int, given: Sample | Operand) -> Sample | Operand:
        name = f"parameter{position}"
        if isinstance(given, Sample) or given.data is None or not draft.choices.chance(name, 0.6):
            return given
        operand = tensor(given.type, given.shape, name=name)
        return Sample((draft.step.seed, name), operand, given.value(), Role.INPUT, may_feed=False)

    return [late(position, given) for position, given in enumerate(inputs)]


def _result_names(draft: OperationDraft) -> list[str]:
    form = next(form for form in draft.signature.output_forms if form.takes(draft.result_count))
    spread = enumerate(form.spread(draft.result_count))
    return [f"{a.name}[{position}]" if a is form.many else a.name for position, a in spread]


def _alone(
    step: RecipeStep, inputs: Sequence[Sample | Operand], outputs: Sequence[Operand]
) -> tuple[Graph, list[Sample]]:
    """Makes a graph of this operation alone, and also gives that graph's inputs."""
    blanks = [Sample((0, ""), operand, UNKNOWN_YET, Role.RESULT) for operand in outputs]
    nodes = [BuiltStep(step, inputs, blanks)]
    free = free_inputs(nodes)
    return assemble(nodes, free, blanks), free


def _evaluated(
    draft: OperationDraft, inputs: Sequence[Sample | Operand], operands: Sequence[Operand]
) -> list[Sample]:
    names, exact = _result_names(draft), draft.surroundings.exact
    graph, free = _alone(draft.step, inputs, operands)
    extensions = draft.step.kind.extensions
    values = Interpreter(graph, OPTIONS, extensions).run([sample.value for sample in free], Clock())
    for value in values:
        require_finite(value)
        if not 0 < value.size <= LARGEST_GROWTH * draft.surroundings.elements:
            raise Unfit(f"a result has {value.size} elements")
    if not draft.choices.is_replay and draft.operation not in FLAT and all(map(_is_flat, values)):
        raise Unfit("every element is the same, which would hide faults")

    reads_inexact = any(sample.nearby is not None for sample in free)
    nearby: Sequence[Array | None] = [None] * len(values)
    if not exact or any(s.value.dtype.kind == "f" for s in free) or _has_floats(values):
        noisy = NoisyInterpreter(graph, OPTIONS, draft.choices.stream("errors"), exact, extensions)
        moved = noisy.run([s.value if s.nearby is None else s.nearby for s in free], Clock())
        nearby = moved if reads_inexact or noisy.has_erred else nearby

    results = [
        _result(draft, *parts) for parts in zip(names, operands, values, nearby, strict=True)
    ]
    if reads_inexact or draft.bodies:
        require_stable(draft.step.kind.code, results, exact)
    return results


def _is_flat(array: Array) -> bool:
    return array.size > FEW_ELEMENTS and bool((array == array.flat[0]).all())


def _has_floats(arrays: Sequence[Array]) -> bool:
    return any(array.dtype.kind == "f" for array in arrays)


def _result(
    draft: OperationDraft, name: str, operand: Operand, value: Array, nearby: Array | None
) -> Sample:
    is_compared = name not in draft.ignored
    is_counted = None in (operand.shape or ())  # the data decides an extent
    operand = operand if is_counted else replace(operand, shape=value.shape)
    result = Sample((draft.step.seed, name), operand, value, Role.RESULT, nearby)
    may_feed = (
        is_compared and not has_trait(draft.step.kind.code, Trait.UNBOUNDED) and is_tame(result)
    )
    return replace(result, may_feed=may_feed and not is_counted, is_compared=is_compared)


def _result_operand(draft: OperationDraft, name: str) -> Operand:
    type = draft.type_of(name)
    quantization = (0.0, 0)
    if isinstance(type, OperandType) and type.is_quantized:
        quantization = _result_quantization(draft, name, type)
    return tensor(type, None, *quantization, name=name.partition("[")[0])


def _result_quantization(draft: OperationDraft, name: str, type: OperandType) -> Quantization:
    if name in draft.fixed:
        return draft.fixed[name]
    rng = draft.choices.stream(f"{name}.scale")
    if name not in draft.rescalings:
        alike = (sample.quantization for sample in draft.samples.values() if sample.type == type)
        return next(alike, None) or random_quantization(rng, type, ANY)

    rescaling, kept = draft.rescalings[name], draft.surroundings.kept
    earlier = draft.step.samples.get(name)
    if kept is None and earlier and earlier.type == type:
        return earlier.quantization  # a smaller case must keep the multiplier that failed
    real = _in_float(draft)[name] if rescaling.real is None else rescaling.real
    require_finite(real)
    if kept is None:
        scale, zero_point = covering(rng, real, type, rescaling.least_scale)
        return aimed_scale(rng, scale, real, rescaling.product), zero_point
    if kept.type != type or share_held(real, type, kept.quantization) < LEAST_SHARE_HELD:
        raise Unfit("the result would saturate")
    return kept.quantization


def _aim_bias(draft: OperationDraft, y: Operand) -> None:
    x, filter, bias = (draft.samples[name] for name in ("x", "filter", "bias"))
    values = [Value("", operand) for operand in (x.operand, filter.operand, y)]
    unscaled = copy(draft)  # run in float, this copy gives the accumulators without their bias
    unscaled.parameters = draft.parameters | {"activation": Activation.NONE}
    unscaled.in_float = {
        "x": centred(x.value, values[0]),
        "filter": centred(filter.value, values[1]),
        "bias": np.zeros_like(bias.value),
    }
    sums = np.moveaxis(_in_float(unscaled)["y"], 1 if draft.parameter("nchw") else -1, -1)
    aimed = aimed_bias(
        draft.choices.stream("bias.aim"),
        sums.reshape(-1, bias.value.size).astype(np.int64),
        bias.value,
        Multiplier.of(product_multipliers(*values)),
    )
    draft.samples["bias"] = replace(bias, value=aimed)


def _in_float(draft: OperationDraft) -> dict[str, Array]:
    """Runs the same operation in float32 on the real values, and gives its results."""

    def widened(name: str, sample: Sample) -> Sample:
        if not sample.operand.quantized and name not in draft.in_float:
            return sample
        real = draft.in_float.get(name, sample.real).astype(np.float32)
        return Sample(sample.key, tensor(F32, real.shape), real, Role.CONSTANT)

    samples = {name: widened(name, sample) for name, sample in draft.samples.items()}
    names = _result_names(draft)
    graph, free = _alone(draft.step, _arranged(draft, samples), [tensor(F32) for _ in names])
    results = Interpreter(graph, OPTIONS).run([sample.value for sample in free], Clock())
    return dict(zip(names, results, strict=True))
