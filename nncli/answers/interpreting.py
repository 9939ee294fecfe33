"""Deciding what kind of answer each output holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nncli.answers import detections, heads, keypoints, maps
from nncli.answers.clues import ImageInput, classes_chosen_from, image_input, traced_layout
from nncli.answers.kinds import Answer, Detections, ImageOutput, Mask
from nncli.answers.scores import scores_output
from nncli.errors import BadData, either, needs_extra
from nncli.model import Array, Model, format_shape
from nncli.rewrite import yolo_options as yolo
from nncli.tensors import ImageLayout, class_count, real_values
from nncli.tensors.described import SSD_BOXES, TensorMetadata
from nncli.tensors.labels import LabelFile
from nncli.tensors.media import Photo
from nncli.tensors.metadata import read_metadata
from nncli.tensors.naming import listed, split_name, unknown_name

KINDS = ("classes", "detections", "mask", "keypoints", "image", "values")
PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
MIN_SCORE = 0.3
TOP_CLASSES = 5
_ULTRALYTICS_TABLE = ("x1", "y1", "x2", "y2", "score", "class")  # of a model that ends in one


class AnswerOptions(NamedTuple):
    kinds: Sequence[str] = ()  # each `[NAME=]KIND`
    labels: LabelFile | None = None
    top: int | None = None
    min_score: float | None = None
    coordinates: str | None = None
    columns: tuple[str, ...] = ()
    layout: ImageLayout = ImageLayout.AUTO
    decoding: yolo.YoloOptions = yolo.YoloOptions()  # its least score is `min_score`


class OutputReader:
    """Interprets the outputs of one model. It guesses a kind only where the evidence is strong."""

    def __init__(self, model: Model, options: AnswerOptions) -> None:
        self._graph = graph = model.main
        self._options = options
        self._operands = model.outputs
        self._indexes = dict(zip(graph.output_names, graph.outputs, strict=True))
        self._metadata = read_metadata(model)
        self._described = self._metadata.outputs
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
        self._detector = detections.declared_detector(graph, self._described)
        if self._detector and any(
            self._asked(name) not in (None, "detections") for name in self._detector.names
        ):
            self._detector = None

    @property
    def may_be_classifier(self) -> bool:
        kinds = self._kinds
        return "classes" in kinds or (self._detector is None and kinds <= {None, "values"})

    @property
    def asks_for_classes(self) -> bool:
        is_implied = bool(self._options.labels or self._options.top) and self.may_be_classifier
        return is_implied or "classes" in self._kinds

    @property
    def _kinds(self) -> set[str | None]:
        return {self._general, *self._named.values()}

    def metadata_labels(self, name: str) -> Sequence[str]:
        return self._described.get(name, TensorMetadata()).labels

    def scores_output(self, vectors: Mapping[str, int], is_needed: bool) -> str | None:
        """The output that ranks the classes, of some vectors with their lengths."""
        clues = (
            lambda name: self._named.get(name) == "classes",
            lambda name: self._has_labels(name, vectors[name]),
        )
        fix = "name it with --show NAME=classes"
        return scores_output(self._graph, list(vectors), is_needed, clues, fix)

    def answers(self, outputs: Mapping[str, Array], photo: Photo | None) -> list[Answer]:
        """Finds detections, masks, keypoints and images. Classes are left to `class_labels`."""
        real = {name: real_values(array, self._operands[name]) for name, array in outputs.items()}
        found: list[Answer] = []
        if boxes := self._detections(real, photo):
            found.append(boxes)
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
        other_axis = {
            a.outputs[0] for a in answers if isinstance(a, Mask) and not a.has_scores_last
        }
        for name, array in outputs.items():
            count, packed = class_count(array), self.metadata_labels(name)
            if self._asked(name) not in (None, "classes") or name in other_axis:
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
        return draw(self._to_draw(outputs, answers, name, photo), photo, ending)

    def _to_draw(
        self,
        outputs: Mapping[str, Array],
        answers: Sequence[Answer],
        name: str | None,
        photo: Photo | None,
    ) -> list[Answer]:
        """Chooses what to draw: any boxes, masks and keypoints, and otherwise one image output."""
        names = [name] if name else list(outputs)
        chosen = [answer for answer in answers if set(answer.outputs) & set(names)]
        if marks := [answer for answer in chosen if not isinstance(answer, ImageOutput)]:
            return list(marks)
        if not chosen:
            image = image_input(self._graph, photo)
            likely = (self._likely_image(each, outputs[each], image) for each in names)
            chosen = list(filter(None, likely))
        if len(chosen) > 1:
            images = listed([answer.outputs[0] for answer in chosen])
            raise BadData(f"several outputs are images: {images}", "choose one with NAME=FILE")
        if not chosen:
            shapes = ", ".join(f'"{n}" {format_shape(outputs[n].shape)}' for n in names[:4])
            raise BadData(
                f"a picture cannot be drawn, as no image, mask, keypoints or finished detections "
                f"are recognised in {shapes}",
                f"if there is one, name it with --show [NAME=]KIND: {either(KINDS[1:-1])}",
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
        given = self._options.columns, self._options.coordinates
        if not (self._detector or any(given)) and (found := self._decoded(asked or real, photo)):
            return found
        if self._options.decoding != yolo.YoloOptions():
            raise BadData(
                "--yolo-layout, --max-overlap and --max-detections would have no effect, "
                "as no raw predictions are decoded"
            )
        if self._detector:
            rows = detections.declared_rows(self._detector, real, *given)
        elif self._is_ultralytics_table(real) and not any(given):
            rows = detections.inferred_rows(real, _ULTRALYTICS_TABLE, None, None)
        elif asked:
            rows = detections.inferred_rows(asked, *given, image_input(self._graph, photo))
        else:
            return None
        if rows is None:
            if asked:
                raise BadData("detections are shown for a batch of one image only")
            return None
        count = self._detector.class_count if self._detector else None
        labels = self._labels(rows.output_of("class"), count)
        return detections.read_detections(
            rows, labels, self._min_score(rows.output_of("score")), photo
        )

    def _is_ultralytics_table(self, real: Mapping[str, Array]) -> bool:
        (name, array), *others = real.items()
        fits = array.ndim == 3 and array.shape[::2] == (1, len(_ULTRALYTICS_TABLE)) and not others
        return (
            fits and self._metadata.task == "detect" and self._asked(name) in (None, "detections")
        )

    def _decoded(self, real: Mapping[str, Array], photo: Photo | None) -> Detections | None:
        """The detections in YOLO's raw predictions, if that is what the one output holds."""
        (name, array), *others = real.items()
        kind, options = self._asked(name), self._options.decoding
        if others or kind not in (None, "detections"):
            return None
        image = image_input(self._graph, photo)
        is_grid = bool(heads.boxes_per_cell(array.shape, image))
        is_wide = array.ndim == 3 and array.shape[2] > detections.WIDEST_TABLE
        is_meant = bool(options.layout or (kind and is_wide))
        if not (is_meant or (is_grid and (kind or photo))):
            return None
        known = self._metadata.classes, options.layout
        try:
            head = heads.find_head(name, array, self._operands[name], image, *known)
        except heads.NoHead:
            if is_meant:
                raise
            return None
        least = yolo.MIN_SCORE if self._options.min_score is None else self._options.min_score
        outputs = heads.decoded(array, head, replace(options, min_score=min(max(least, 0), 0.99)))
        detector = detections.DetectorOutputs(*yolo.OUTPUTS, SSD_BOXES)
        rows = detections.declared_rows(detector, outputs, (), None)
        assert rows
        found = detections.read_detections(rows, self._labels(name, head.classes), least, photo)
        return found._replace(outputs=(name,), yolo_layout=head.layout)

    def _answer(self, name: str, stored: Array, real: Array, photo: Photo | None) -> Answer | None:
        kind, image = self._asked(name), image_input(self._graph, photo)
        if kind == "keypoints" or (kind is None and photo and keypoints.is_movenet(real, image)):
            return self._keypoints(name, real, image, photo)
        if kind == "image":
            if not (views := self._image_views(name, stored)):
                raise self._misfit(
                    name, stored, "an image needs a height, a width and 1, 3 or 4 channels"
                )
            return maps.read_image(name, views[maps.image_layout(name, views, image)])
        if kind == "mask":
            if not (views := self._views(name, real)):
                raise self._misfit(name, real, "a mask needs a height and a width")
            return self._mask(name, views, image, photo)
        if kind is None and real.ndim > 2 and (photo or self.metadata_labels(name)):
            return self._likely_mask(name, real, image, photo)
        return None

    def _keypoints(
        self, name: str, real: Array, image: ImageInput | None, photo: Photo | None
    ) -> Answer:
        letters = self._options.coordinates or keypoints.point_values(name, real, image)
        table = keypoints.point_table(name, real, letters, self._options.layout)
        labels = self._labels(name, len(table)) if self._has_labels(name, len(table)) else ()
        if not labels and real.shape == keypoints.MOVENET_SHAPE:
            labels = keypoints.COCO_JOINTS
        return keypoints.read_keypoints(name, table, letters, labels, self._min_score(name), photo)

    def _views(self, name: str, array: Array) -> maps.Views:
        """The ways to read an output as a map: only one, if the user or the graph says which."""
        views, layout = maps.views(array), self._options.layout
        if len(views) > 1 and layout == ImageLayout.AUTO:
            layout = traced_layout(self._graph, self._indexes[name]) or layout
        return {layout: views[layout]} if layout in views else views

    def _has_labels(self, name: str, count: int) -> bool:
        try:
            return len(self._labels(name, count)) == count
        except BadData:  # the labels may be those of another output
            return False

    def _mask(
        self, name: str, views: maps.Views, image: ImageInput | None, photo: Photo | None
    ) -> Mask:
        layout = maps.mask_layout(name, views, image, lambda v: self._has_labels(name, v.shape[-1]))
        count = views[layout].shape[-1]
        classes = count if count > 1 else classes_chosen_from(self._graph, self._indexes[name])
        mask = maps.read_mask(name, views[layout], self._labels(name, classes), photo)
        return mask._replace(has_scores_last=count > 1 and layout == ImageLayout.NHWC)

    def _likely_mask(
        self, name: str, real: Array, image: ImageInput | None, photo: Photo | None
    ) -> Answer | None:
        """Reads a mask if the output has an integer for each pixel, or a channel for each label."""

        def is_mask(view: Array) -> bool:
            *sides, count = view.shape
            if min(sides) < maps.SMALLEST_SIDE:
                return False
            if count == 1 and view.dtype.kind != "f":
                return True
            counts = (count,) if count > 1 else (1, 2)
            return real.ndim == 4 and any(self._has_labels(name, n) for n in counts)

        views = self._views(name, real)
        return self._mask(name, views, image, photo) if any(map(is_mask, views.values())) else None

    def _image_views(self, name: str, stored: Array) -> maps.Views:
        views = self._views(name, stored).items()
        return {layout: view for layout, view in views if view.shape[-1] in maps.IMAGE_CHANNELS}

    def _likely_image(self, name: str, stored: Array, image: ImageInput | None) -> Answer | None:
        has_channel_axis = stored.ndim == 4 or (stored.ndim == 3 and stored.shape[0] > 1)
        views = {
            layout: view
            for layout, view in self._image_views(name, stored).items()
            if maps.looks_like_a_picture(view, has_channel_axis, image)
        }
        return (
            maps.read_image(name, views[maps.image_layout(name, views, image)]) if views else None
        )

    @staticmethod
    def _misfit(name: str, array: Array, rule: str) -> BadData:
        return BadData(
            f'output "{name}" is {format_shape(array.shape)}, but {rule}, in a batch of one'
        )
