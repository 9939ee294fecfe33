"""What a worker does with each file of a data set."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from nncli import container, runtime
from nncli.answers import AnswerOptions, OutputReader
from nncli.answers.kinds import in_a_line
from nncli.datasets.reading import FileReader
from nncli.datasets.scoring import RANKS
from nncli.devices import Driver
from nncli.devices.discovery import Device, DeviceSource, open_device, source_of
from nncli.errors import BadData, NnapiError
from nncli.model import Array
from nncli.runtime.assignment import operations_by_device
from nncli.runtime.workers.isolation import IsolatedDriver
from nncli.tensors import ReadOptions, real_values, top_classes
from nncli.tensors.media import Media, first_photo
from nncli.tensors.windows import Outputs, averaged, run_windows, window_starts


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
    scores: str | None = None  # the output whose best classes are kept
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
        main, self._operands = self._compiled.model.main, self._compiled.model.outputs
        self._files = FileReader(main, self._compiled.catalog, inference.reading, inference.shared)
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
        if name := self._inference.scores:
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

    def _run(self, inputs: list[Array | None], media: Media) -> Outputs:
        """A clip of several windows gives their mean."""
        model, options = self._compiled.model, self._inference.run_options
        if len(window_starts(media)) == 1:
            return self._compiled.run(inputs, **options)
        run = partial(self._compiled.stream().run, **options)
        windows = run_windows(run, inputs, model.main.input_names, media, ())
        return averaged(windows, model, model.main.output_names)

    def _read(self, sample: InputFile, media: Media) -> list[Array | None]:
        with _on_this_disk(sample) as path:
            try:
                return self._files.whole(path, media)
            except NnapiError as error:
                error.unlocate(str(path))
                error.message = error.message.replace(str(path), sample.name)
                raise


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
