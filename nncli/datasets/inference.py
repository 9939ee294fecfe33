"""What a worker does with each file of a data set."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from nncli import container, runtime
from nncli.answers import AnswerOptions, OutputReader
from nncli.answers.kinds import in_a_line
from nncli.datasets.scoring import RANKS, scores_output
from nncli.devices import Driver
from nncli.devices.discovery import Device, DeviceSource, open_device, source_of
from nncli.errors import BadData, NnapiError
from nncli.model import Array, Graph
from nncli.ops import Catalog
from nncli.runtime.assignment import operations_by_device
from nncli.runtime.workers.isolation import IsolatedDriver
from nncli.tensors import ReadOptions, read_inputs, real_values, top_classes
from nncli.tensors.media import Media, first_photo
from nncli.tensors.naming import listed, split_name
from nncli.tensors.reading import OMITTED
from nncli.tensors.windows import Outputs, averaged, run_windows, window, window_starts


class InputFile(NamedTuple):
    name: str
    path: Path
    content: bytes | None  # for a worker that cannot read the path


class FileResult(NamedTuple):
    outputs: dict[str, Array]
    top: list[tuple[int, float]]  # the best classes with their scores, if it is a classifier
    seconds: float
    answer: str | None = None  # any detections, mask or keypoints, in a line
    picture: bytes | None = None  # as PNG


@dataclass(frozen=True)
class InferenceJob:
    """All that a worker needs, with no reference to a file."""

    model: bytes  # as in a .nnm file
    devices: Sequence[DeviceSource] | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    shared: Mapping[str, Array | None] = field(default_factory=dict)  # inputs, for every file
    dequantize: bool = False
    ranks: int = RANKS
    compile_options: Mapping[str, Any] = field(default_factory=dict)
    run_options: Mapping[str, Any] = field(default_factory=dict)
    answering: AnswerOptions = field(default_factory=AnswerOptions)
    pictures: bool = False
    # Gives each engine and plug-in its own process. That is slower, but a crash names an operation.
    isolates_drivers: bool = False

    def answer_fingerprint(self) -> str:
        """A hash of the options that decide a file's answer and picture, given its outputs."""
        labels = self.answering.labels and self.answering.labels.content
        settings = self.answering._replace(labels=None, top=None), labels
        return hashlib.sha256(repr(settings).encode()).hexdigest()

    def fingerprint(self) -> str:
        """A hash of everything that decides a file's results."""
        digest = hashlib.sha256(self.model)
        devices = [
            (device.name, device.address or device.arguments) for device in self.devices or ()
        ]
        reading = vars(self.reading) | {"max_memory": None}
        digest.update(repr((devices, reading, self.dequantize, self.ranks)).encode())
        for name, array in self.shared.items():
            digest.update(repr((name, None if array is None else array.shape)).encode())
            digest.update(b"" if array is None else array.tobytes())
        return digest.hexdigest()

    def set_up(self) -> Callable[[InputFile | None], FileResult | dict[str, int]]:
        """Makes the function that a worker calls on each file.

        Called with None, that function gives each device's number of operations.
        """
        worker = _Worker(self)
        return lambda sample: worker.placement() if sample is None else worker.infer(sample)


class _Worker:
    def __init__(self, inference: InferenceJob) -> None:
        self._inference = inference
        opener = _open_isolated if inference.isolates_drivers else open_device
        compiler = runtime.Compiler(**inference.compile_options, opener=opener)
        model = container.decode(inference.model)
        self._compiled = compiler.compile(model, inference.devices)
        self._main = main = self._compiled.model.main
        self._operands = dict(zip(main.output_names, main.select(main.outputs), strict=True))
        self._scores = scores_output(main)
        self._reader = OutputReader(self._compiled.model, inference.answering)

    def placement(self) -> dict[str, int]:
        return operations_by_device(self._compiled)

    def infer(self, sample: InputFile) -> FileResult:
        media: Media = {}
        inputs = self._read(sample, media)
        start = time.perf_counter()
        outputs = self._run(inputs, media)
        seconds = time.perf_counter() - start
        top = []
        if name := self._scores:
            best, *others = top_classes(
                outputs[name], self._operands[name], (), self._inference.ranks
            )
            if others:
                raise BadData("it holds a batch", "give each sample a file, or put all in one")
            top = [(each.position, each.score) for each in best]
        photo = first_photo(media)
        answers = self._reader.answers(outputs, photo)
        line = "; ".join(filter(None, map(in_a_line, answers))) if answers else None
        wanted = self._inference.pictures
        picture = self._reader.picture(outputs, answers, photo, ".png") if wanted else None
        if self._inference.dequantize:
            outputs = {name: real_values(a, self._operands[name]) for name, a in outputs.items()}
        return FileResult(outputs, top, seconds, line, picture)

    def _run(self, inputs: dict[str, Array | None], media: Media) -> Outputs:
        """A clip of several windows gives their mean."""
        options = self._inference.run_options
        if len(window_starts(media)) == 1:
            return self._compiled.run(inputs, **options)
        run = partial(self._compiled.stream().run, **options)
        windows = run_windows(run, list(inputs.values()), list(inputs), media, ())
        return averaged(windows, self._compiled.model, self._main.output_names)

    def _read(self, sample: InputFile, media: Media) -> dict[str, Array | None]:
        shared, options = self._inference.shared, replace(self._inference.reading, whole_clips=True)
        with _on_this_disk(sample) as path:
            arguments = [*_omitting(shared), str(path)]
            try:
                arrays = read_inputs(
                    arguments, self._main, self._compiled.catalog, options, media=media
                )
            except NnapiError as error:
                error.unlocate(str(path))
                error.message = error.message.replace(str(path), sample.name)
                raise
        return dict(zip(self._main.input_names, arrays, strict=True)) | dict(shared)


def _open_isolated(device: Device) -> Driver:
    source = source_of(device)
    return IsolatedDriver(source.load, None) if source.may_crash else source.load()


@contextmanager
def _on_this_disk(sample: InputFile) -> Iterator[Path]:
    if sample.content is None:
        yield sample.path
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        name = Path(sample.name)
        stack_ending = name.parent.suffix if name.name.isdecimal() else ""
        copy = Path(folder, f"input{name.suffix or stack_ending}")
        copy.write_bytes(sample.content)
        yield copy


def shared_inputs(
    arguments: Sequence[str],
    graph: Graph,
    catalog: Catalog,
    options: ReadOptions,
    media: Media | None = None,
) -> dict[str, Array | None]:
    """The inputs that `NAME=FILE` arguments give to every file's run."""
    names, aliases = graph.input_names, graph.input_aliases
    given = [aliases.get(split_name(argument, list(aliases))[0] or "") for argument in arguments]
    if None in given:
        raise BadData(
            f"{arguments[given.index(None)]}: with --each, an --input must begin with its name",
            f"write NAME=FILE; the inputs are {listed(names)}",
        )
    others = [name for name in names if name not in given]
    if not others:
        raise BadData("no input of the model is left for the files of --each")
    arrays = read_inputs([*arguments, *_omitting(others)], graph, catalog, options, media=media)
    return {name: array for name, array in zip(names, arrays, strict=True) if name in given}


def file_reader(
    arguments: Sequence[str],
    graph: Graph,
    catalog: Catalog,
    options: ReadOptions,
    media: Media | None = None,
) -> Callable[[Path], list[Array | None]]:
    """Reads one file's inputs as `run --each` does. `arguments` give those that every run has."""
    shared = shared_inputs(arguments, graph, catalog, options, media) if arguments else {}

    def read(path: Path) -> list[Array | None]:
        arrays = read_inputs([*_omitting(shared), str(path)], graph, catalog, options, media=media)
        return [shared.get(name, a) for name, a in zip(graph.input_names, arrays, strict=True)]

    return read


def window_reader(
    arguments: Sequence[str], graph: Graph, catalog: Catalog, options: ReadOptions
) -> Callable[[Path], dict[float, list[Array | None]]]:
    """As `file_reader`, but gives each window's inputs by its start. Most files are one window."""
    shared = shared_inputs(arguments, graph, catalog, options) if arguments else {}
    options, names = replace(options, whole_clips=True), graph.input_names

    def read(path: Path) -> dict[float, list[Array | None]]:
        media: Media = {}
        arrays = read_inputs([*_omitting(shared), str(path)], graph, catalog, options, media=media)
        arrays = list(map(shared.get, names, arrays))
        return {at: window(arrays, names, media, n) for n, at in enumerate(window_starts(media))}

    return read


def _omitting(names: Iterable[str]) -> list[str]:
    return [f"{name}={OMITTED}" for name in names]
