"""The steps of `adapt`, from a model to one checked result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from nncli import limits
from nncli.checking.difference import RunningDifference, ruined_output
from nncli.checking.extremes import Run
from nncli.convert.formats import FORMATS, as_written
from nncli.errors import BadData, OpFailed, either, one_of, warn
from nncli.files import PathLike
from nncli.graph.validation import require_level, require_model
from nncli.model import Model
from nncli.rewrite.adapting import Adaptation
from nncli.rewrite.edges import EdgeChange, PixelModel, cut, edge_changes
from nncli.rewrite.explaining import Unrewritten, explain
from nncli.rewrite.resizing import at_default_size, opened, validate
from nncli.rewrite.rule import Change, Fidelity
from nncli.rewrite.yolo_options import Head, YoloOptions
from nncli.runtime import Compiler
from nncli.runtime.planning.selection import Devices
from nncli.tensors import ImageLayout, ReadOptions
from nncli.tensors.labels import LabelFile
from nncli.workflows.adapting.advice import fix_for, warn_of_costs, warn_of_lost_dynamic_range
from nncli.workflows.adapting.checking import TrialInputs, inexactness, measure
from nncli.workflows.adapting.detectors import Detector, with_detections
from nncli.workflows.adapting.goal import Goal, target_drivers
from nncli.workflows.adapting.pixels import with_pixels
from nncli.workflows.samples import Samples, reading_for

MOVED_INSIDE = "normalization inside the model"


@dataclass(frozen=True)
class Adapted(Adaptation):
    """A rewritten model, with all that `nncli adapt` reports about it."""

    goal: Goal = field(repr=False)
    fix: str  # what to try about the operations that are left
    unrewritten: Sequence[Unrewritten]  # why no rewrite replaced them
    interface_changes: Sequence[EdgeChange]
    runs: int  # on which the difference was measured; 0 if it cannot be
    outputs: Sequence[RunningDifference]
    feature_level: int | None  # of the file, and None if that is not valid NNAPI
    operations: int  # in the file
    head: Head | None = None  # the raw predictions that the model now decodes

    @property
    def exact(self) -> bool:
        return self.fidelity is not Fidelity.APPROXIMATE

    @property
    def complete(self) -> bool:
        return not self.left

    def save(self, path: PathLike) -> None:
        """As `nncli.save`, but also warns if the file's format undoes some of the work."""
        self.goal.save(self.model, path)


class Inexact(OpFailed):
    """Rewrites that should be exact changed a result."""

    def __init__(self, how: str, adapted: Adapted) -> None:
        super().__init__(
            f"the rewrites should be exact, but {how}",
            "this is a fault in nncli; please report it with the list of changes",
        )
        self.adapted = adapted


@dataclass(frozen=True)
class Request:
    """What to do to a model."""

    feature_level: int | None = None
    devices: Devices = None
    client: str | None = None
    approximate: bool = False
    starts: Sequence[str] = ()
    ends: Sequence[str] = ()
    image_inputs: Sequence[str] = ()
    ending: str = ".nnm"
    detector: Detector | None = None

    @property
    def is_empty(self) -> bool:
        edits = self.starts or self.ends or self.image_inputs or self.detector
        return not (self.feature_level or self.devices or self.client or edits)


def adapt(
    model: Model,
    *,
    feature_level: int | None = None,
    devices: Devices = None,
    client: str | None = None,
    approximate: bool = False,
    start_at: Sequence[str] = (),
    end_at: Sequence[str] = (),
    image_inputs: Sequence[str] = (),
    mean: ArrayLike = (),
    std: ArrayLike = (),
    bgr: bool = False,
    layout: str = "auto",
    decode_yolo: bool = False,
    yolo_layout: str | None = None,
    min_score: float | None = None,
    max_overlap: float | None = None,
    max_detections: int | None = None,
    labels: PathLike | None = None,
    ending: str | None = None,
    samples: Samples | None = None,
    seed: int = 0,
    max_memory: int = limits.WORKING_MEMORY,
) -> Adapted:
    """Rewrites a model until a feature level or a device takes all of it.

    It runs both models, on `samples` or else on random inputs, and raises if an exact rewrite is
    not exact. `ending` is that of the file that the result will be saved as.
    """
    require_model(model)
    ending = (ending or (".tflite" if client else ".nnm")).lower()
    names = ([each] if isinstance(each, str) else each for each in (start_at, end_at, image_inputs))
    starts, ends, images = names
    options = YoloOptions(yolo_layout, min_score, max_overlap, max_detections)
    if not decode_yolo and (labels or options != YoloOptions()):
        raise BadData("the options of YOLO's decoding would have no effect without decode_yolo")
    file = LabelFile.read(labels) if labels else None
    detector = Detector(options, file) if decode_yolo else None
    request = Request(
        feature_level, devices, client, approximate, starts, ends, images, ending, detector
    )
    _check(request)
    reading = ReadOptions(
        layout=one_of(ImageLayout, "layout", layout),
        mean=_numbers("mean", mean),
        std=_numbers("std", std),
        bgr=bgr,
        max_memory=max_memory,
    )
    if not images and reading != ReadOptions(max_memory=max_memory):
        raise BadData("mean, std, bgr and layout would have no effect without image_inputs")
    if seed < 0:
        raise BadData(f"seed is {seed}, but must be at least 0")
    inputs = TrialInputs(samples, seed=seed)
    adapted = carry_out(model, request, inputs, reading, Compiler(max_memory=max_memory))
    if worst := ruined_output(adapted.outputs):
        warn(
            f'output "{worst.name}" changes a great deal (SQNR {worst.sqnr:.1f} dB), so the model '
            "may be unusable; check it with nncli.compare"
        )
    return adapted


def carry_out(
    model: Model, request: Request, inputs: TrialInputs, reading: ReadOptions, compiler: Compiler
) -> Adapted:
    starts, ends, images = request.starts, request.ends, dict.fromkeys(request.image_inputs)
    model = at_default_size(model)
    baseline = cut(model, starts, ends) if starts or ends else model
    head = None
    if request.detector:
        baseline, head = with_detections(baseline, request.detector, compiler)
    prepared, pixels = baseline, list[PixelModel]()
    for name in images:
        pixels.append(with_pixels(prepared, name, reading_for(model, reading)))
        prepared = pixels[-1].model

    drivers = target_drivers(prepared, request.devices, compiler.opener)
    goal = Goal(drivers, request.feature_level, request.client, request.ending, compiler.opener)
    adaptation = goal.adapt(prepared, request.approximate)
    moved = (Change(MOVED_INSIDE, Fidelity.ROUNDING, "input", name) for name in images)
    adaptation = replace(adaptation, changes=(*moved, *adaptation.changes))
    warn_of_costs(prepared, adaptation.model)

    comparison, runs = None, list[Run]()
    if adaptation.changes or not head:  # the decoding alone has nothing to differ from
        comparison, runs = measure(baseline, pixels, adaptation.model, inputs, reading, compiler)
    written = as_written(adaptation.model, request.ending)
    warn_of_lost_dynamic_range(baseline, written)
    search = adaptation.search
    adapted = Adapted(
        adaptation.model,
        adaptation.changes,
        adaptation.left,
        goal=goal,
        fix=fix_for(prepared, adaptation, goal, request.approximate),
        unrewritten=list(explain(adaptation.model, search)) if search and adaptation.left else [],
        interface_changes=edge_changes(model, _sized_as(written, adaptation.model)),
        runs=comparison.runs if comparison else 0,
        outputs=comparison.outputs if comparison else [],
        feature_level=validate(written).feature_level,
        operations=written.operation_count,
        head=head,
    )
    if head and adaptation.changes and inputs.is_random:
        warn("random inputs hold few objects, if any; give a photo with --input to check the boxes")
    models = baseline, adapted.model
    if comparison and (how := inexactness(comparison, runs, models, adaptation, compiler)):
        raise Inexact(how, adapted)
    return adapted


def _sized_as(written: Model, model: Model) -> Model:
    """The model without its dynamic axes, if its file works at only one size."""
    if not any(operand.dynamic_axes for operand in model.main.operands):
        return model
    if any(x.dynamic_axes for x in written.inputs.values()) and opened(model):
        return model
    operands = tuple(replace(operand, dynamic_axes=()) for operand in model.main.operands)
    return replace(model, main=replace(model.main, operands=operands))


def _check(request: Request) -> None:
    level, client = request.feature_level, request.client
    if level is not None:
        require_level(level)
    if request.is_empty:
        raise BadData("there is nothing to adapt to", "give feature_level or devices")
    if client not in (None, "tflite"):
        raise BadData(f'client is {client!r}, but must be "tflite" or None')
    endings = [".tflite"] if client else [e for e, format in FORMATS.items() if format.writer]
    if request.ending not in endings:
        raise BadData(f"ending is {request.ending!r}, but must be {either(endings)}")
    if client and level and request.devices:
        raise BadData("a client takes feature_level or devices, but not both")


def _numbers(name: str, given: ArrayLike) -> tuple[float, ...]:
    numbers = np.ravel(given)
    if numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
        raise BadData(f"{name} is {given!r:.60}, but must be a finite number, or a list of them")
    return tuple(map(float, numbers))
