"""Deciding what kind of answer each output holds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from nncli.answers import maps, positions
from nncli.answers.kinds import Answer, ImageOutput
from nncli.errors import BadData, either, needs_extra
from nncli.model import Array, Model, format_shape
from nncli.tensors import class_count, real_values
from nncli.tensors.labels import LabelFile
from nncli.tensors.media import Photo
from nncli.tensors.metadata import BoxFormat, TensorMetadata, read_metadata
from nncli.tensors.naming import listed, split_name, unknown_name

KINDS = ("classes", "detections", "mask", "keypoints", "image", "values")
PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
MIN_SCORE = 0.3
TOP_CLASSES = 5
_SMALLEST_MASK = 8  # pixels on a side, for a mask that the user has not named as one


class AnswerOptions(NamedTuple):
    kinds: Sequence[str] = ()  # each `[NAME=]KIND`
    labels: LabelFile | None = None
    top: int | None = None
    min_score: float | None = None
    coordinates: str | None = None


class OutputReader:
    """Interprets the outputs of one model. It guesses a kind only where the evidence is strong."""

    def __init__(self, model: Model, options: AnswerOptions) -> None:
        graph = model.main
        self._options = options
        self._operands = model.outputs
        self._described = read_metadata(model).outputs
        self._named: dict[str, str] = {}
        self._general: str | None = None  # the kind that was given without a name
        for argument in options.kinds:
            name, kind = split_name(argument, list(graph.output_aliases))
            if "=" in kind:
                raise unknown_name("output", kind.rpartition("=")[0], graph.output_names)
            if name is None:
                self._general = kind
            else:
                self._named[graph.output_aliases[name]] = kind
        self._detector = positions.declared_detector(graph, self._described)
        if self._detector and any(
            self._asked(name) not in (None, "detections") for name in self._detector.names
        ):
            self._detector = None

    @property
    def may_be_classifier(self) -> bool:
        kinds = {self._general, *self._named.values()}
        return "classes" in kinds or (self._detector is None and kinds <= {None, "values"})

    def metadata_labels(self, name: str) -> Sequence[str]:
        return self._described.get(name, TensorMetadata()).labels

    def answers(self, outputs: Mapping[str, Array], photo: Photo | None) -> list[Answer]:
        """Finds detections, masks, keypoints and images. Classes are left to `class_labels`."""
        real = {name: real_values(array, self._operands[name]) for name, array in outputs.items()}
        found: list[Answer] = []
        if detections := self._detections(real, photo):
            found.append(detections)
        rest = [name for name in outputs if not (found and name in found[0].outputs)]
        misfits = []
        for name in rest:
            try:
                if answer := self._answer(name, outputs[name], real[name], photo):
                    found.append(answer)
            except BadData as misfit:
                if self._general is None or name in self._named:
                    raise
                misfits.append(misfit)
        if misfits and not found:
            raise misfits[0]
        return found

    def class_labels(
        self, outputs: Mapping[str, Array], answers: Sequence[Answer]
    ) -> dict[str, Sequence[str]]:
        """The outputs to list the best classes of, each with a label for every class."""
        file, found, misfits = self._options.labels, dict[str, Sequence[str]](), []
        answered = {name for answer in answers for name in answer.outputs}
        for name, array in outputs.items():
            count, packed = class_count(array), self.metadata_labels(name)
            if self._asked(name) not in (None, "classes"):
                continue
            if file:
                try:
                    found[name] = file.for_classes(count)
                except BadData as misfit:
                    misfits.append(misfit)
            elif len(packed) == count > 1 and name not in answered:
                found[name] = packed
            elif self._options.top or self._asked(name):
                found[name] = [""] * count
        if misfits and not found and not answers:
            raise misfits[0]
        return found

    def picture(
        self,
        outputs: Mapping[str, Array],
        answers: Sequence[Answer],
        photo: Photo | None,
        ending: str,
        name: str | None = None,
    ) -> bytes:
        """The content of a picture file that shows the named output, or all."""
        with needs_extra("images", "a picture"):
            from nncli.answers.drawing import draw
        return draw(self._to_draw(outputs, answers, name), photo, ending)

    def _to_draw(
        self, outputs: Mapping[str, Array], answers: Sequence[Answer], name: str | None
    ) -> list[Answer]:
        """Chooses what to draw: any boxes, masks and keypoints, and otherwise one image output."""
        names = [name] if name else list(outputs)
        chosen = [answer for answer in answers if set(answer.outputs) & set(names)]
        if marks := [answer for answer in chosen if not isinstance(answer, ImageOutput)]:
            return list(marks)
        if not chosen:
            for each in names:
                with suppress(BadData):
                    chosen.append(self._image(each, outputs[each]))
        if len(chosen) > 1:
            images = listed([answer.outputs[0] for answer in chosen])
            raise BadData(f"several outputs are images: {images}", "choose one with NAME=FILE")
        if not chosen:
            shapes = ", ".join(f'"{n}" {format_shape(outputs[n].shape)}' for n in names[:4])
            raise BadData(
                f"a picture cannot be drawn, as the kind of answer in {shapes} is not known",
                f"name it with --show [NAME=]KIND: {either(KINDS[1:-1])}",
            )
        return chosen

    def _asked(self, name: str) -> str | None:
        return self._named.get(name, self._general)

    def _labels(self, name: str, count: int | None) -> Sequence[str]:
        file = self._options.labels
        return file.for_classes(count) if file else self.metadata_labels(name)

    def _min_score(self, name: str) -> float:
        described = self._described.get(name, TensorMetadata()).min_score
        return next(s for s in (self._options.min_score, described, MIN_SCORE) if s is not None)

    def _detections(self, real: Mapping[str, Array], photo: Photo | None) -> Answer | None:
        asked = {name: array for name, array in real.items() if self._asked(name) == "detections"}
        detector = self._detector or (positions.detector_by_shapes(asked) if asked else None)
        if detector is None:
            return None
        if letters := self._options.coordinates:
            format = positions.Y_FIRST if letters.startswith("y") else BoxFormat()
            detector = detector._replace(format=detector.format._replace(order=format.order))
        labels = self._labels(detector.classes, detector.class_count)
        min_score = self._min_score(detector.scores)
        found = positions.read_detections(detector, real, labels, min_score, photo)
        if found is None and asked:
            raise BadData("detections are shown for a batch of one image only")
        return found

    def _answer(self, name: str, stored: Array, real: Array, photo: Photo | None) -> Answer | None:
        kind = self._asked(name)
        if kind is None and real.shape == positions.MOVENET_SHAPE and photo:
            kind = "keypoints"
        if kind == "keypoints":
            letters, labels = self._options.coordinates, self._labels(name, None)
            min_score = self._min_score(name)
            return positions.read_keypoints(name, real, letters, labels, min_score, photo)
        if kind == "image":
            return self._image(name, stored)
        if kind == "mask":
            values = maps.as_map(real)
            if values is None:
                raise self._misfit(name, real, "a mask needs a height and a width")
            count = values.shape[-1]
            return maps.read_mask(name, values, self._labels(name, count if count > 1 else None))
        return None if kind else self._likely_mask(name, real, photo)

    def _likely_mask(self, name: str, real: Array, photo: Photo | None) -> Answer | None:
        """Reads a mask if the output has an integer for each pixel, or a channel for each label."""
        values = maps.as_map(real) if real.ndim > 2 else None
        if values is None or min(values.shape[:2]) < _SMALLEST_MASK:
            return None
        count = values.shape[-1]
        if count == 1 and values.dtype.kind != "f":
            is_mask = photo or self.metadata_labels(name)
            return maps.read_mask(name, values, self._labels(name, None)) if is_mask else None
        if real.ndim == 4 and (photo or self.metadata_labels(name)):
            with suppress(BadData):  # the labels may be those of another output
                labels = self._labels(name, count if count > 1 else None)
                if len(labels) in ((count,) if count > 1 else (1, 2)):
                    return maps.read_mask(name, values, labels)
        return None

    def _image(self, name: str, stored: Array) -> Answer:
        values = maps.as_map(stored)
        if values is None or values.shape[-1] not in maps.IMAGE_CHANNELS:
            raise self._misfit(
                name, stored, "an image needs a height, a width and 1, 3 or 4 channels"
            )
        return maps.read_image(name, values)

    @staticmethod
    def _misfit(name: str, array: Array, rule: str) -> BadData:
        return BadData(
            f'output "{name}" is {format_shape(array.shape)}, but {rule}, in a batch of one'
        )
