from dataclasses import replace

import numpy as np
import pytest

from nncli import limits
from nncli.errors import NnapiError, NnapiWarning
from nncli.model import OperandType, tensor
from nncli.tensors import ImageLayout, ReadOptions, Resize, read_inputs
from tests.tensors.places import floats, graph_of, ints, read, refusal, uint8

Image = pytest.importorskip("PIL.Image")
pytestmark = pytest.mark.usefixtures("file")
RGB = (np.arange(2 * 5 * 3).reshape(2, 5, 3) * 8).astype(np.uint8)
GREY = RGB[..., 0].copy()
NHWC = [1, 2, 5, 3]


def saved(image, name="x.png", **details):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(name, **details)
    return name


def test_pixels_span_an_integer_type_or_zero_to_one():
    name = saved(RGB, "x.BMP")
    signed = tensor(OperandType.TENSOR_QUANT8_ASYMM_SIGNED, NHWC, 0.1, 3)
    deep = tensor(OperandType.TENSOR_QUANT16_ASYMM, NHWC, 0.1)
    assert np.array_equal(read(name, uint8(NHWC))[0], RGB)
    assert np.array_equal(read(name, ints(NHWC))[0], RGB)
    assert np.array_equal(read(name, signed)[0], RGB.astype(int) - 128)
    assert np.array_equal(read(name, deep)[0], RGB.astype(int) * 257)
    np.testing.assert_allclose(read(name, floats(NHWC))[0], RGB / 255, rtol=1e-6)


def test_mean_and_std_give_real_values_in_the_models_channel_order():
    name = saved(RGB)
    array = read(name, floats(NHWC), mean=(1, 2, 3), std=(2,), bgr=True)
    assert np.array_equal(array[0], (RGB[..., ::-1] - [1, 2, 3]) / 2)
    assert np.array_equal(read(name, uint8(NHWC, 0.5, 10), std=(8,))[0], RGB // 4 + 10)
    assert "each of 3 channels" in refusal(name, floats(NHWC), mean=(1, 2))
    assert "must not be 0" in refusal(name, floats(NHWC), std=(0,))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([1, 3, 2, 5], RGB.transpose(2, 0, 1)[None]),
        ([None, 3, None, None], RGB.transpose(2, 0, 1)[None]),
        ([None, None, None, 3], RGB[None]),
        ([2, 5, 3], RGB),
        (None, RGB[None]),
        ([1, 2, 5, 4], np.dstack([RGB, np.full_like(GREY, 255)])[None]),
    ],
)
def test_the_shape_tells_the_layout(shape, expected):
    assert np.array_equal(read(saved(RGB), uint8(shape)), expected)


@pytest.mark.parametrize("shape", [[1, 2, 5, 1], [1, 1, 2, 5], [1, 2, 5], [None, 2, 5], [2, 5]])
def test_grey_inputs(shape):
    array = read(saved(np.dstack([GREY] * 3)), uint8(shape))
    assert np.array_equal(array.squeeze(), GREY)


def test_a_shape_that_fits_both_layouts_is_nhwc_unless_told():
    square = RGB.reshape(-1)[:27].reshape(3, 3, 3)
    name, operand = saved(square), uint8([1, 3, 3, 3])
    assert np.array_equal(read(name, operand)[0], square)
    assert np.array_equal(
        read(name, operand, layout=ImageLayout.NCHW)[0], square.transpose(2, 0, 1)
    )


def test_resizing():
    name = saved(np.repeat(np.array([[0, 200, 0]] * 2, np.uint8), 8, axis=1))
    operand = uint8([1, 2, 3, 1])
    stretched = Image.open(name).resize((3, 2), Image.Resampling.BILINEAR)
    assert np.array_equal(read(name, operand).squeeze(), stretched)
    assert (read(name, operand, resize=Resize.CROP) == 200).all()
    assert "24 wide and 2 high" in refusal(name, operand, resize=Resize.NONE)


def test_every_kind_of_image_reads_as_it_looks():
    exif = Image.Exif()
    exif[0x0112] = 6  # the viewer must turn it a quarter clockwise
    colour = [
        saved(Image.fromarray(RGB).convert("RGBA"), "alpha.png"),
        saved(Image.fromarray(RGB).quantize(), "palette.png"),
        saved(np.rot90(RGB).copy(), "turned.png", exif=exif),
        saved(RGB, "x.webp", lossless=True),
    ]
    for name in colour:
        assert np.array_equal(read(name, uint8(NHWC))[0], RGB), name
    deep = GREY.astype(np.uint16) * 257
    for name in (saved(GREY), saved(deep, "deep.png"), saved(deep, "deep.pgm")):
        assert np.array_equal(read(name, uint8(NHWC))[0], np.dstack([GREY] * 3)), name


def test_sixteen_bit_grey_keeps_its_precision():
    levels = np.array([[1, 2], [3, 65535]], np.uint16)
    deep = tensor(OperandType.TENSOR_QUANT16_ASYMM, [2, 2], 1)
    assert np.array_equal(read(saved(levels), deep), levels)


def test_transparency_shows_white():
    clear = saved(np.zeros((2, 5, 4), np.uint8))
    assert (read(clear, uint8(NHWC)) == 255).all()


def test_refusals(file, monkeypatch):
    for shape in ([1, 10], [2, 2, 5, 3], [1, 5, 5, 5]):
        assert "an image needs a height, a width" in refusal(saved(RGB), uint8(shape))
    assert "not an image" in refusal(file("text.png", "hello"), uint8(NHWC))
    assert "floating-point" in refusal(saved(GREY.astype(np.float32), "x.tif"), uint8(NHWC))
    assert "--max-memory" in refusal("x.png", uint8([1, 30000, 30000, 3]))
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 9)
    assert "more pixels than the limit, 9" in refusal("x.png", uint8(NHWC))


def test_a_32_bit_tiff_of_8_bit_pixels_reads_as_them():
    assert np.array_equal(read(saved(GREY.astype(np.int32), "x.tif"), uint8([2, 5])), GREY)
    with pytest.warns(NnapiWarning, match="65,535 is taken as white"):
        deep = read(saved(GREY.astype(np.int32) * 257, "x.tif"), uint8([2, 5]))
    assert np.array_equal(deep, GREY)
    with pytest.warns(NnapiWarning, match="nearly black"):
        read(saved(GREY.astype(np.uint16)), uint8([2, 5]))


def test_mean_and_std_that_are_meant_for_pixels_up_to_one(recwarn):
    read(saved(RGB), floats(NHWC), mean=(0,), std=(1,))
    assert not recwarn
    with pytest.raises(NnapiError) as refusal:
        read("x.png", floats(NHWC), mean=(0.485, 0.456, 0.406), std=(0.229,))
    assert refusal.value.fix.endswith("--mean 123.675,116.28,103.53 --std 58.395")


@pytest.mark.parametrize("ending", ["tga", "pcx", "sgi", "pnm", "dib", "jp2"])
def test_any_ending_that_pillow_reads(ending):
    assert np.array_equal(read(saved(RGB, f"x.{ending}"), uint8(NHWC))[0], RGB)


def test_postscript_is_never_handed_to_ghostscript():
    assert "names no tensor format" in refusal(saved(RGB, "x.eps"), uint8(NHWC))
    assert "not an image" in refusal(saved(RGB, "x.tga", format="EPS"), uint8(NHWC))


def test_a_dynamic_size_is_the_default_with_a_warning_or_the_images_own(tmp_path):
    path = tmp_path / "photo.png"
    Image.new("RGB", (7, 5), "red").save(path)
    graph = graph_of(replace(floats([1, 3, 3, 3]), dynamic_axes=(0, 2, 3)))
    with pytest.warns(NnapiWarning, match="3 wide and 3 high; --resize none"):
        (resized,) = read_inputs([str(path)], graph)
    assert resized.shape == (1, 3, 3, 3) and resized.mean(axis=(0, 2, 3)).tolist() == [1, 0, 0]
    (own,) = read_inputs([str(path)], graph, options=ReadOptions(resize=Resize.NONE))
    assert own.shape == (1, 3, 5, 7)


def test_a_letterbox_has_grey_bars_around_the_whole_image():
    wide = read(saved(RGB), uint8([1, 5, 5, 3]), resize=Resize.LETTERBOX)[0]
    assert np.array_equal(wide[1:3], RGB)
    assert (wide[[0, 3, 4]] == 114).all()
    tall = read(saved(GREY.T), uint8([1, 5, 6, 4]), resize=Resize.LETTERBOX)[0]
    assert np.array_equal(tall[:, 2:4, 0], GREY.T)
    assert (tall[:, [0, 1, 4, 5]] == [114, 114, 114, 255]).all()
