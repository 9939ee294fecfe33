"""Images as inputs: decoding, resizing, layout and normalization."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

import numpy as np

from nncli import limits
from nncli.errors import BadData, needs_extra, warn
from nncli.model import Array
from nncli.stream import Stream
from nncli.tensors.destination import Destination, TensorSource, require_room
from nncli.tensors.media import Photo
from nncli.tensors.options import ImageLayout, ReadOptions, Resize, Values
from nncli.tensors.preprocessing import WHITE, Preprocessing
from nncli.tensors.values import stored_values

if TYPE_CHECKING:
    from PIL.Image import Image

# These are recognised by their content, since a file's ending often names another of them.
COMMON_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
COMMON_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
# Pillow only identifies these, or would start another program to decode them.
_UNREADABLE_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
BAR_GREY = 114  # as in YOLO's training


class ImageShape(NamedTuple):
    """How an input holds an image. None is an extent that the image decides."""

    height: int | None
    width: int | None
    channels: int | None
    channels_first: bool = False


@cache
def formats_by_ending() -> dict[str, str]:
    """Maps each ending that Pillow reads to its format. This loads its plug-ins, so it is slow."""
    try:
        from PIL import Image
    except ImportError:
        return {}
    known = Image.registered_extensions() | {".mpo": "JPEG"}
    return {e: name for e, name in known.items() if name in Image.OPEN.keys() - _UNREADABLE_FORMATS}


def open_image(data: memoryview, formats: tuple[str, ...] = COMMON_FORMATS) -> TensorSource:
    return partial(_read, data, formats)


def _read(
    data: memoryview, formats: tuple[str, ...], destination: Destination, options: ReadOptions
) -> Array:
    image = _decode(data, formats, options.max_memory)
    held = _image_shape(image, destination, options.layout)
    free = _image_shape(image, destination.opened(), options.layout)
    if free.channels and free.channels_first:  # a default size of 3 can look like channels
        held = _image_shape(image, destination, ImageLayout.NCHW)
    if free.channels and options.resize == Resize.NONE:
        destination, held = destination.opened(), free
    channels = held.channels or 3
    size = held.width or image.width, held.height or image.height
    require_room(size[0] * size[1] * channels * np.dtype(np.float32).itemsize, options)
    resize = options.resizing(destination.name)
    if size != image.size and resize == Resize.NONE:
        raise destination.mismatch(_describe(image), "choose --resize stretch, crop or letterbox")
    if size != image.size and free.channels and not (free.height or free.width):
        warn(
            f"images are resized to the default size of {destination}, {size[0]} wide and "
            f"{size[1]} high; --resize none keeps their own, and --input-shape sets another"
        )

    wanted = options.preprocessing(destination.name, destination.operand)
    pixels = wanted.ordered(_pixels(image, size, channels, resize))
    is_plain = destination.dtype.kind == "f" and not wanted.normalizes
    destination.media[destination.name] = Photo(image, _seen(image, size, resize), size, is_plain)
    is_flagged = bool(options.mean or options.std)
    if not is_flagged and wanted.is_whole_range_of(destination.operand):
        wanted = Preprocessing()
    values, meaning = _normalized(pixels, destination, wanted, is_flagged)
    if held.channels_first:
        values = values.transpose(2, 0, 1)
    elif destination.with_outer_ones(values.shape) is None:
        values = values[..., 0]  # a grey image in an input with no axis for channels
    dims = (
        (1, *values.shape)
        if destination.shape is None
        else destination.fit(values.shape, values.dtype)
    )
    return stored_values(values.reshape(dims), destination, meaning)


def _describe(image: Image) -> str:
    return f"an image {image.width} wide and {image.height} high"


def _decode(data: memoryview, formats: tuple[str, ...], max_memory: int) -> Image:
    with needs_extra("images", "an image"):
        from PIL import Image, ImageOps, UnidentifiedImageError
    too_large = f"the image has more pixels than the limit, {limits.IMAGE_PIXELS:,}"
    try:
        with warnings.catch_warnings(action="ignore"):  # of sizes, and of damaged metadata
            stream = Stream(data)
            with stream.reading_header(max_memory):
                image = Image.open(cast(BinaryIO, stream), formats=formats)
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise BadData(too_large)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return image
    except BadData:
        raise
    except Image.DecompressionBombError as error:
        raise BadData(too_large) from error
    except UnidentifiedImageError as error:
        raise BadData(f"not an image in any of the formats {', '.join(formats)}") from error
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise BadData(f"the image is damaged: {error}") from error


def _image_shape(image: Image, destination: Destination, layout: ImageLayout) -> ImageShape:
    shape = (None,) * 4 if destination.shape is None else destination.shape
    candidates = []
    if len(shape) == 3 or (len(shape) == 4 and shape[0] in (1, None)):
        first, second, third = shape[-3:]
        if layout != ImageLayout.NCHW:
            candidates.append(ImageShape(first, second, third))
        if layout != ImageLayout.NHWC:
            candidates.append(ImageShape(second, third, first, channels_first=True))
    if len(shape) == 3 and shape[0] is None:  # a batch of grey images
        candidates.append(ImageShape(shape[1], shape[2], 1))
    if len(shape) == 2 and 1 not in shape:
        candidates.append(ImageShape(shape[0], shape[1], 1))
    usable = [held for held in candidates if held.channels in MODES]
    usable += [held for held in candidates if held.channels is None]
    if not usable or destination.dtype.kind not in "iuf":
        fix = "an image needs a height, a width and 1, 3 or 4 channels, in a batch of one"
        raise destination.mismatch(_describe(image), fix)
    return usable[0]


def _pixels(image: Image, size: tuple[int, int], channels: int, resize: Resize) -> Array:
    """[height, width, channel] from 0 to 255, in uint8 or, if they have more bits, in float32."""
    from PIL import Image, ImageOps

    if image.mode == "F":
        raise BadData("the image has floating-point pixels", "save it as .npy")
    if image.mode.startswith("I"):
        image = Image.fromarray(_deep_grey_levels(image))
    elif image.has_transparency_data and channels < 4:
        image = on_white(image).convert(MODES[channels])
    elif image.mode != MODES[channels]:
        try:
            image = image.convert(MODES[channels])
        except ValueError as error:
            raise BadData(f"the image's colours are {image.mode}", "save it as RGB") from error

    left, top, width, height = _between_bars(image, size, resize)
    if resize == Resize.CROP:
        image = ImageOps.fit(image, size, Image.Resampling.BILINEAR)
    else:
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image))
    if pixels.shape[-1] < channels:  # deep grey, which Pillow cannot hold in colour
        pixels = np.dstack([pixels] * 3 + [np.full_like(pixels, WHITE)])[..., :channels]
    if (width, height) == size:
        return pixels
    boxed = np.full((size[1], size[0], channels), BAR_GREY, pixels.dtype)
    boxed[..., 3:] = WHITE  # opaque
    boxed[top : top + height, left : left + width] = pixels
    return boxed


def _between_bars(image: Image, size: tuple[int, int], resize: Resize) -> tuple[int, int, int, int]:
    """The left, top, width and height of the part of the input that the image fills."""
    if resize != Resize.LETTERBOX:
        return 0, 0, *size
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(round(scale * side), 1) for side in image.size)
    return (size[0] - width) // 2, (size[1] - height) // 2, width, height


def _seen(image: Image, size: tuple[int, int], resize: Resize) -> tuple[float, float, float, float]:
    if resize != Resize.CROP:
        left, top, filled_width, filled_height = _between_bars(image, size, resize)
        across, down = image.width / filled_width, image.height / filled_height
        return -left * across, -top * down, size[0] * across, size[1] * down
    scale = min(image.width / size[0], image.height / size[1])
    width, height = scale * size[0], scale * size[1]
    return (image.width - width) / 2, (image.height - height) / 2, width, height


def on_white(image: Image) -> Image:
    """The image in RGB, as a viewer shows it."""
    from PIL import Image

    if image.mode.startswith("I"):
        image = Image.fromarray(_deep_grey_levels(image)).convert("L")
    paper = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")


def _deep_grey_levels(image: Image) -> Array:
    """Scales a 16-bit or 32-bit grey image to float32 from 0 to 255."""
    levels = np.asarray(image)
    low, high = levels.min(), levels.max()
    if low < 0 or high > 0xFFFF:
        raise BadData(f"the image's pixels run from {low} to {high}", "save it as .npy")
    # Unsigned 16-bit pixels have a standard white. A TIFF of other integers has none.
    if image.mode == "I" and image.format != "PPM":
        if high <= WHITE:
            return levels.astype(np.float32)
        warn("the image has pixels above 255 and no stated range, so 65,535 is taken as white")
    elif 0 < high <= WHITE:
        warn("the image is nearly black: it has 16 bits, but no pixel above 255")
    return levels.astype(np.float32) / 257


def _as_flags(mean: Iterable[float], std: Iterable[float]) -> str:
    means, stds = (",".join(f"{number:.6g}" for number in numbers) for numbers in (mean, std))
    return f"--mean {means} --std {stds}"


def refuse_fractions(mean: Array, std: Array) -> None:
    """Stops if --mean and --std are meant for pixels from 0 to 1, as torchvision's are."""
    if std.max() <= 1 and 0 < abs(mean).max() < 1:
        raise BadData(
            "--mean and --std apply to pixels from 0 to 255, but these are for 0 to 1",
            f"give {_as_flags(mean * WHITE, std * WHITE)}",
        )


def _normalized(
    pixels: Array, destination: Destination, wanted: Preprocessing, is_flagged: bool
) -> tuple[Array, Values]:
    if not wanted.normalizes and pixels.dtype == destination.dtype == np.uint8:
        return pixels, Values.STORED
    pixels = pixels.astype(np.float32)
    if wanted.normalizes:
        channels, whose = pixels.shape[-1], "--" if is_flagged else "the model's own "
        mean, std = (np.array(n, np.float32) for n in (wanted.mean or [0], wanted.std or [1]))
        for name, numbers in (("mean", mean), ("std", std)):
            if len(numbers) not in (1, channels):
                raise BadData(
                    f"{whose}{name} has {len(numbers)} numbers, but must have one, "
                    f"or one for each of {channels} channels"
                )
        if not (std.all() and np.isfinite([*mean, *std]).all()):
            raise BadData(
                f"{whose}mean and {whose}std must be finite, and {whose}std must not be 0"
            )
        if is_flagged:
            refuse_fractions(mean, std)
        # NumPy is slow to repeat so short an axis, so it gets whole rows.
        pixels -= np.broadcast_to(mean, pixels.shape[1:]).copy()
        pixels /= np.broadcast_to(std, pixels.shape[1:]).copy()
        return pixels, Values.REAL
    if destination.dtype.kind == "f":
        return pixels / WHITE, Values.REAL
    if destination.dtype.itemsize > 2:
        return np.rint(pixels), Values.STORED
    bounds = np.iinfo(destination.dtype)
    return np.rint(pixels * ((bounds.max - bounds.min) // WHITE)) + bounds.min, Values.STORED
