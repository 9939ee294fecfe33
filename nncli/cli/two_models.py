"""`compare MODEL OTHER`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from nncli.checking.comparison import reference_devices
from nncli.checking.comparison.feeding import Feeding
from nncli.checking.comparison.models import (
    Side,
    compare_models,
    real_judge,
    structure_of,
)
from nncli.checking.tracing import Tracer
from nncli.cli import options
from nncli.cli.command import fail, fail_unchecked
from nncli.cli.inputs import Inputs, plan_for_shapes
from nncli.convert.formats import stored_bytes
from nncli.datasets import FileReader, file_reader, find_files
from nncli.errors import BadData, Disconnected, NnapiError, OpFailed
from nncli.model import Model
from nncli.report.messages import show_error
from nncli.report.model import show_saved
from nncli.report.page.errors import write_two_models_page
from nncli.report.progress import progress
from nncli.report.strict_json import error_data, print_json
from nncli.report.two_models import ModelFile, show_agreement, show_two_models
from nncli.report.wording import counted
from nncli.rewrite.rule import is_float
from nncli.runtime import CompiledModel, Planner
from nncli.tensors import ReadOptions, read_inputs
from nncli.tensors.formats import image_formats, is_standard_input
from nncli.tensors.media import Media, notes_on_clips
from nncli.workflows.comparing import Agreement, Gates, PairOfRuns, Tally
from nncli.workflows.readings import Arrays, find_held_normalization

TRIED_FILES = 3


@dataclass(frozen=True)
class TwoModels:
    paths: tuple[Path, Path]
    models: tuple[Model, Model]
    devices: options.Devices
    inputs: Inputs
    raw_other: bool
    compiler: options.Compiler
    timeout: float | None
    loop_timeout: float | None
    as_json: bool

    def on_one_input(
        self,
        seed: int,
        tolerances: options.Tolerances,
        min_sqnr: float | None,
        outputs_only: bool,
        html: Path | None,
    ) -> None:
        if self.raw_other and not self.inputs.arguments:
            raise click.UsageError("--raw-other needs --input or --each")
        compiler, (first, second) = self.compiler, self.models
        used = [self.devices or reference_devices(m, opener=compiler.opener) for m in self.models]
        feeding, notes = self._feeding(), list[str]()
        if self.inputs.may_have_image():
            self._refuse_doubts(feeding)
        if self._may_hold_normalization(self.inputs.arguments):
            compiled = [
                compiler.prepare(compiler.plan(*pair))
                for pair in zip(self.models, used, strict=True)
            ]
            feeding, notes = self._tried(compiled, feeding, [None])
        reader, other_reader = (replace(self.inputs, reading=each) for each in feeding.readings)
        media: Media = {}
        planner, arrays = reader.plan(first, used[0], compiler, seed, media)
        if self.raw_other:
            other_reader = replace(other_reader, reading=self._raw(feeding, bool(notes)))
            other, other_arrays = other_reader.plan(second, used[1], compiler, seed)
        else:
            other = compiler.plan(second, used[1])
            models = planner.model, other.model
            other_arrays = feeding.inputs_for(1, models, arrays)
            if self.inputs.arguments:
                # It stops on a doubt, and the comparison notes the rest.
                list(feeding.losses(models, (arrays, other_arrays)))
            elif _draws_for_second(feeding, *models):
                other, other_arrays = other_reader.plan(second, used[1], compiler, seed)
                arrays = feeding.inputs_for(0, (planner.model, other.model), other_arrays)
            other = plan_for_shapes(other, second, other_arrays, used[1], compiler)
        sides = [
            Side(Tracer(plan.model, compiler.compile, self.timeout, self.loop_timeout), on, given)
            for plan, on, given in zip((planner, other), used, (arrays, other_arrays), strict=True)
        ]
        sides[1] = replace(sides[1], recoded=feeding.recoded)
        judge = real_judge(other.model, *tolerances, min_sqnr)
        with progress("comparing", sum(len(side.main.operations) for side in sides)) as advance:
            found = compare_models(sides[0], sides[1], judge, advance, outputs_only)
        found.notes[:0] = notes_on_clips(media) + notes

        files = self._files(planner, other)
        failed = not found.outputs or any(output.mismatch for output in found.outputs.values())
        is_gated = (*tolerances, min_sqnr) != (None, None, None)
        passed = not failed if is_gated or failed else None
        random_seed = None if self.inputs.arguments else seed
        if html:
            write_two_models_page(html, files, random_seed, found, passed)
        if self.as_json:
            verdict = {"seed": seed, "passed": passed, "html": html}
            print_json(_files_data(files) | verdict | vars(found))
        else:
            show_two_models(files, random_seed, found, passed)
            if html:
                show_saved(html)
        if not found.outputs:
            fail_unchecked("the models share no output")
        if failed:
            fail()

    def over_data_set(
        self, source: str, min_sqnr: float | None, min_agreement: float | None
    ) -> None:
        planners = [self.compiler.plan(model, self.devices) for model in self.models]
        first, second = map(self.compiler.prepare, planners)
        feeding = self._feeding()
        reader = self._reader(first, feeding.readings[0])
        data = find_files(source, read=reader.read)
        images, notes = list(filter(image_formats, data.names)), list[str]()
        if self.inputs.may_have_image() or images:
            self._refuse_doubts(feeding)
        if self._may_hold_normalization([*self.inputs.arguments, *images[:1]]):
            paths = [data.root / name for name in (images or data.names)[:TRIED_FILES]]
            feeding, notes = self._tried((first, second), feeding, paths)
            reader = self._reader(first, feeding.readings[0])
        raw = self._reader(second, self._raw(feeding, bool(notes))) if self.raw_other else None
        tally = Tally(first, second, feeding, Gates.of_options(min_sqnr, min_agreement))
        failures: dict[str, NnapiError] = {}
        names: list[str] = []  # of each run

        def runs(path: Path) -> dict[float, PairOfRuns]:
            windows, others = reader.windows(path), raw.windows(path) if raw else {}
            if others and others.keys() != windows.keys():
                raise BadData("the models take windows of different lengths from the clip")
            return {at: tally.run(x, others.get(at), **self._timeouts) for at, x in windows.items()}

        with progress("files", len(data.names)) as advance:
            for name in data.names:
                path = data.root / name
                try:
                    found = runs(path)
                except Disconnected:
                    raise
                except NnapiError as error:
                    error.unlocate(str(path))
                    failures[name] = error
                else:
                    for at, run in found.items():
                        tally.add(run)
                        names.append(f"{name} at {at:g} s" if len(found) > 1 else name)
                advance(note=f"{len(failures):,} failed" if failures else "")

        agreement = tally.result()
        files, compared = self._files(*planners), len(data.names) - len(failures)
        unit = "file" if compared == len(names) else "window"
        notes += [
            f'input "{name}" does not hold the same real values in both models, for '
            f"{counted(count, unit)}; see --mean, --std and --raw-other"
            for name, count in agreement.lossy_inputs.items()
        ]
        passed = False if failures else agreement.passed
        if self.as_json:
            errors = {name: error_data(error) for name, error in failures.items()}
            verdict = {"files": compared, "passed": passed, "failures": errors, "notes": notes}
            print_json(_files_data(files) | verdict | _agreement_data(agreement, names))
        else:
            show_agreement(files, agreement, compared, names, failures, notes)
        for message in agreement.missed:
            show_error(OpFailed(message))
        if passed is False:
            fail()

    @property
    def _timeouts(self) -> dict[str, float | None]:
        return {"timeout": self.timeout, "loop_timeout": self.loop_timeout}

    def _readings(self) -> list[ReadOptions]:
        return [self.inputs.reading_for(model, self.compiler) for model in self.models]

    def _feeding(self) -> Feeding:
        return Feeding(self.models, self._readings())

    def _raw(self, feeding: Feeding, is_found: bool) -> ReadOptions:
        if is_found or feeding.takes_pixels(1):
            return feeding.readings[1]
        return replace(self._readings()[1], mean=(), std=())

    def _may_hold_normalization(self, files: Sequence[str]) -> bool:
        """Whether images go to a float input. Standard input cannot be read again for a trial."""
        is_piped = any(is_standard_input(each.rpartition("=")[2]) for each in files)
        has_floats = any(is_float(x) for model in self.models for x in model.inputs.values())
        return has_floats and not is_piped and any(map(image_formats, files))

    def _tried(
        self, compiled: Sequence[CompiledModel], given: Feeding, paths: Sequence[Path | None]
    ) -> tuple[Feeding, list[str]]:
        """The feeding under which the models agree on these files, with a note if it is new."""

        def read(side: int, reading: ReadOptions, path: Path | None) -> Arrays:
            if path:
                return self._reader(compiled[side], reading).read(path)
            arguments, main = self.inputs.arguments, compiled[side].model.main
            return read_inputs(arguments, main, compiled[side].catalog, reading, seed=0)

        def probes(feeding: Feeding) -> Iterator[tuple[Arrays, Arrays | None]]:
            raw = self._raw(feeding, feeding is not given)
            for path in paths:
                arrays = read(0, feeding.readings[0], path)
                yield arrays, read(1, raw, path) if self.raw_other else None

        found = find_held_normalization(compiled, self._readings(), given, probes, **self._timeouts)
        return (found.feeding, [found.note]) if found else (given, [])

    def _refuse_doubts(self, feeding: Feeding) -> None:
        if feeding.doubts and not self.raw_other:
            raise next(iter(feeding.doubts.values()))

    def _reader(self, compiled: CompiledModel, reading: ReadOptions) -> FileReader:
        return file_reader(self.inputs.arguments, compiled.model.main, compiled.catalog, reading)

    def _files(self, *planners: Planner) -> list[ModelFile]:
        return [
            ModelFile(path, stored_bytes(path), structure_of(planner.validation))
            for path, planner in zip(self.paths, planners, strict=True)
        ]


def _draws_for_second(feeding: Feeding, first: Model, second: Model) -> bool:
    """Only an input that is quantized or takes pixels tells which range random values have."""
    if feeding.takes_pixels(0) != feeding.takes_pixels(1):
        return feeding.takes_pixels(1)
    before, after = ([o.quantized for o in model.inputs.values()] for model in (first, second))
    return len(before) == len(after) and any(after) and not any(before)


def _files_data(files: Sequence[ModelFile]) -> dict[str, object]:
    structures = [{"bytes": file.bytes} | vars(file.structure) for file in files]
    return {"model": files[0].path, "other": files[1].path, "structures": structures}


def _agreement_data(agreement: Agreement, names: Sequence[str]) -> dict[str, object]:
    return {
        "runs": agreement.samples,
        "top1_agreement": agreement.top1_agreement,
        "disagreeing": [names[number] for number in agreement.disagreeing],
        "disagreements": [
            {
                "file": names[each.sample],
                "classes": each.classes,
                "scores": each.scores,
                "other_scores": each.other_scores,
            }
            for each in agreement.disagreements
        ],
        "outputs": {
            name: {
                "sqnr_db": output.sqnr,
                "part": output.part,
                "max": output.largest_error,
                "worst": {"file": names[output.worst_sample], "sqnr_db": output.worst_sqnr},
            }
            for name, output in agreement.outputs.items()
        },
    }
