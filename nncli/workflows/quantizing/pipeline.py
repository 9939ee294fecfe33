"""From a float model and samples to one checked result."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from tempfile import TemporaryFile

from nncli import limits
from nncli.errors import BadData, OpFailed, Problem, ProblemsFound, one_of
from nncli.graph.validation import require_level, require_model
from nncli.model import FeatureLevel, Model, Operation
from nncli.rewrite.edges import edge_changes
from nncli.rewrite.editing import with_shapes
from nncli.rewrite.quantizing import modes
from nncli.rewrite.quantizing.choosing import choices
from nncli.rewrite.quantizing.functions import adapted_after, adapted_before
from nncli.rewrite.quantizing.hybrid import is_hybrid
from nncli.rewrite.quantizing.preparing import prepare
from nncli.rewrite.quantizing.quantizer import Quantization, Quantizer, share_of_work
from nncli.rewrite.quantizing.ranges import Method
from nncli.rewrite.quantizing.scheme import check_source
from nncli.rewrite.quantizing.selecting import with_candidates, with_outputs
from nncli.rewrite.resizing import at_default_size
from nncli.rewrite.widening import in_float32
from nncli.runtime import Compiler
from nncli.runtime.planning.selection import Devices
from nncli.tensors.yolo import read_decoding
from nncli.workflows.adapting import adapt_for
from nncli.workflows.comparing import Gates
from nncli.workflows.quantizing import calibration, ranking, search
from nncli.workflows.quantizing.judge import Judge, Trial
from nncli.workflows.quantizing.recipe import Mode, Recipe
from nncli.workflows.quantizing.result import Partitions, Quantized
from nncli.workflows.quantizing.runs import Bench, Named, Progress, Spool, no_progress
from nncli.workflows.quantizing.target import target_for
from nncli.workflows.samples import Samples, runs_of


def quantize(
    model: Model,
    samples: Samples | None = None,
    *,
    type: str = "int8",
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    evaluate: Samples | None = None,
    feature_level: int | None = None,
    range: str = "min-max",
    keep_float: Sequence[str] = (),
    float_io: bool = False,
    all_integers: bool = False,
    devices: Devices = None,
    max_memory: int = limits.WORKING_MEMORY,
) -> Quantized:
    """Calibrates a float model on `samples`, and makes it 8-bit as far as the target allows.

    It raises if the target cannot be met. `min_agreement` is a share from 0 to 1.
    """
    require_model(model)
    if feature_level is not None:
        require_level(feature_level)
    recipe = Recipe(
        one_of(Mode, "type", type),
        Gates(min_sqnr, min_agreement),
        feature_level or max(FeatureLevel),
        one_of(Method, "range", range),
        [keep_float] if isinstance(keep_float, str) else keep_float,
        float_io,
        all_integers,
        devices,
    )
    learnt, tested = _named(model, samples, "sample"), _named(model, evaluate, "evaluation sample")
    if conflict := recipe.conflict(bool(learnt), bool(learnt or tested)):
        raise BadData(conflict)
    return carry_out(model, recipe, learnt, tested, Compiler(max_memory=max_memory))


def _named(model: Model, samples: Samples | None, word: str) -> Named | None:
    if samples is None:
        return None
    return ((f"{word} {number}", run) for number, run in enumerate(runs_of(model, samples)))


def carry_out(
    model: Model,
    recipe: Recipe,
    learnt: Named | None,
    tested: Named | None,
    compiler: Compiler,
    progress: Progress = no_progress,
    pixel_inputs: Collection[str] = (),
) -> Quantized:
    """`pixel_inputs` get images from 0 to 1."""
    if recipe.mode.is_calibrated and read_decoding(model):
        raise BadData(
            "the model ends in YOLO's decoding, whose class indexes 8 bits would round",
            "quantize the model without it, and then use `nncli adapt --decode-yolo`",
        )
    source = in_float32(at_default_size(with_shapes(model)))
    check_source(source, recipe.scheme(source.main))
    judged = with_candidates(source) if recipe.gates.min_sqnr is None else source
    bench = Bench(judged, replace(compiler, threads=os.cpu_count() or 1), progress)
    with TemporaryFile() as file:
        if recipe.mode.is_calibrated:
            assert learnt is not None
            found = _in_8_bits(bench, recipe, learnt, tested, Spool(file), pixel_inputs)
        else:
            found = _with_small_weights(bench, recipe, tested or learnt, Spool(file))
    result = found.model
    if judged is not source:
        result = with_shapes(with_outputs(result, list(result.main.outputs[: len(source.outputs)])))
    names = {n: n if n in source.outputs else f"{n} (picked from)" for n in judged.outputs}
    return replace(
        found,
        model=result,
        interface_changes=tuple(edge_changes(model, result)),
        outputs={names[name]: each for name, each in found.outputs.items()},
        min_sqnr={names[name]: least for name, least in found.min_sqnr.items()},
    )


def _in_8_bits(
    bench: Bench,
    recipe: Recipe,
    learnt: Named,
    tested: Named | None,
    spool: Spool,
    pixel_inputs: Collection[str],
) -> Quantized:
    scheme = recipe.scheme(bench.source.main)
    adaptation = adapted_before(bench.source, recipe.feature_level)
    prepared = prepare(adaptation.model, scheme)
    is_adapted = bool(adaptation.changes)
    found = calibration.calibrate(
        bench, prepared, learnt, recipe.method, spool, is_adapted, holds_out=tested is None
    )
    searching = checking = found.kept
    if tested is not None:
        checking = calibration.keep(bench, tested, spool)
    elif found.held_out:
        checking = found.held_out
        searching = sorted(set(found.kept) - set(checking))
    target = target_for(bench.source, recipe, spool.read(found.kept))
    judge = Judge(bench, target, spool, searching, checking)

    seen = calibration.covering_all_pixels(prepared, found.seen, pixel_inputs)
    quantizer, graph = Quantizer(prepared, scheme, seen, found.unvarying), prepared.main
    whole = best = quantizer.quantize()
    if recipe.all_integers and whole.left:
        fix = "`nncli adapt --approximate` or --end-at may remove them"
        raise ProblemsFound(
            "these operations cannot be in integers", fix, problems=_left(prepared, whole)
        )
    trial = judge.trial(whole.model, "measuring")
    is_searched = trial.with_margin > 1 and recipe.may_search
    sources = ranking.noise_sources(quantizer, whole.chosen, judge, is_thorough=is_searched)
    if is_searched:
        best, trial = search.least_floats(quantizer, judge, whole, trial, choices(graph, sources))
    layers = ranking.ranked_layers(graph, sources, best.chosen, target)
    if not trial.passes:
        fix = "ask for less, or try --type float16"
        if not recipe.may_search:
            names = ", ".join(layer.name or layer.type for layer in layers[:3])
            fix = f"some layers need floats, such as {names}; or set a lower --min-sqnr"
        raise _missed(trial, fix)

    return replace(
        _measured(adapted_after(best.model, recipe.feature_level), trial),
        calibration_samples=found.samples,
        quantized_operations=len(best.chosen),
        integer_share=best.integer_share,
        left=_left(prepared, best),
        partitions=_partitions(bench, recipe.devices, best.model, whole.model),
        is_independent=checking != searching,
        layers=layers,
    )


def _with_small_weights(
    bench: Bench, recipe: Recipe, tested: Named | None, spool: Spool
) -> Quantized:
    scheme, level = recipe.scheme(bench.source.main), recipe.feature_level
    adapted = adapt_for(bench.source, feature_level=level).model

    def is_wanted(operation: Operation) -> bool:
        return not scheme.keeps_float(operation)

    if recipe.mode is Mode.DYNAMIC_INT8:
        model = modes.dynamic_int8(adapted, is_wanted)
    else:
        shrink = modes.weights_float16 if recipe.mode is Mode.FLOAT16 else modes.weights_int8
        model = shrink(adapted, is_wanted, level)
    model = with_shapes(model)
    if not (count := modes.shrunk_weights(model)):
        raise BadData("the model has no float weights that are large enough to be worth shrinking")

    found = Quantized(model)
    if tested is not None:
        kept = calibration.keep(bench, tested, spool)
        target = target_for(bench.source, recipe, spool.read(kept))
        if recipe.mode is Mode.DYNAMIC_INT8:  # only LiteRT has that arithmetic
            bench = replace(bench, first_device="litert-cpu")
        trial = Judge(bench, target, spool, kept, kept).trial(model, "measuring", foresees=False)
        if not trial.passes:
            raise _missed(trial, "leave some layers out with --keep-float, or try --type int8")
        found = replace(_measured(model, trial), is_independent=True)
    hybrid = list(filter(is_hybrid, model.main.operations))
    return replace(
        found,
        quantized_operations=count,
        integer_share=share_of_work(model.main, hybrid),
        partitions=_partitions(bench, recipe.devices, model, model),
    )


def _left(prepared: Model, quantization: Quantization) -> tuple[Problem, ...]:
    reasons = quantization.left.items()
    return tuple(prepared.problem_at(prepared.main, n, "quantized", why) for n, why in reasons)


def _measured(model: Model, trial: Trial) -> Quantized:
    measurement, target = trial.checked, trial.searched.target
    assert measurement is not None
    least = zip(measurement.outputs, target.sqnr, strict=True)
    return Quantized(
        model,
        min_sqnr={name: sqnr for name, sqnr in least if sqnr is not None},
        min_agreement=target.agreement,
        samples=measurement.runs,
        outputs=measurement.outputs,
        top1_agreement=measurement.agreement,
    )


def _missed(trial: Trial, fix: str) -> OpFailed:
    measurement = trial.checked or trial.searched
    kind = "default target" if measurement.target.is_default else "target"
    nearest = "; ".join(measurement.shortfalls())
    return OpFailed(f"the {kind} cannot be met; at the nearest, {nearest}", fix)


def _partitions(bench: Bench, devices: Devices, model: Model, whole: Model) -> Partitions | None:
    if devices is None:
        return None
    total = bench.steps(model, devices)
    return Partitions(total, total if whole is model else bench.steps(whole, devices))
