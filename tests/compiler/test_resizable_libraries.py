"""Libraries with --max-shape, called from C with a guard page after every buffer."""

import subprocess

import numpy as np
import pytest

import nncli
from nncli.compiler.standalone.library import build_library
from nncli.compiler.standalone.objects import LibrarySettings
from nncli.errors import BadData, ResultCode
from nncli.model import tensor
from nncli.ops import extra
from tests.compiler.c_programs import CORTEX_A53, CORTEX_A76, STRICT, X86, run_resized
from tests.compiler.harness import I32, U8, assert_same
from tests.compiler.open_nets import Open

on_each_system = pytest.mark.parametrize(
    ("system", "isa"), [(X86, "avx2"), (CORTEX_A76, "neon-dot"), (CORTEX_A53, "all")]
)


def decoder():
    net = Open()
    new, past, mask = net.open("b", "n", 16), net.open("b", "p", 16), net.open("b", 1, "pn")
    flat = net.weighted("FULLY_CONNECTED", new, (16, 16))
    query = net.add("RESHAPE", flat, new_shape=net.add(extra.SHAPE, new))
    keys = net.add("CONCATENATION", past, new, axis=1)
    scores = net.add("ADD", net.add("BATCH_MATMUL", query, keys, transpose_b=True), mask)
    return net, net.imported(
        net.add("BATCH_MATMUL", net.add("SOFTMAX", scores, beta=1.0), keys), keys
    )


DECODER_MAXIMA = {"x1": (1, 20, 16), "x2": (1, 30, 16), "x3": (1, 1, 40)}


def check(net, model, maxima, sizes, extents, system, isa, folder):
    reference = nncli.compile(model, ["nnapi-reference"])
    inputs = [net.draw(each) for each in sizes]
    runs = [
        ([each[letter] for letter in extents], xs, list(reference.run(xs).values()))
        for each, xs in zip(sizes, inputs, strict=True)
    ]
    results = run_resized(model, maxima, runs, system.require(), isa, folder)
    for (code, outputs), (_, _, expected) in zip(results, runs, strict=True):
        if not code:
            assert_same(outputs, expected)
    return [code for code, _ in results]


@on_each_system
def test_a_decoder_takes_every_length_up_to_its_maxima(system, isa, tmp_path):
    pairs = [
        (21, 0),
        (1, 31),
        (20, 21),
        *((n, p) for n in range(1, 21) for p in (0, 1, 9, 20)),
        (1, 30),
    ]
    sizes = [{"b": 1, "n": n, "p": p} for n, p in pairs]
    codes = check(*decoder(), DECODER_MAXIMA, sizes, "np", system, isa, tmp_path)
    assert codes == [ResultCode.BAD_DATA] * 3 + [0] * (len(pairs) - 3)


@on_each_system
def test_a_quantized_network_takes_any_image(system, isa, tmp_path):
    net = Open(U8)
    x = net.weighted(
        "CONV_2D", net.open("b", "h", "w", 3), (16, 3, 3, 3), padding="SAME", stride_w=2
    )
    x = net.weighted("DEPTHWISE_CONV_2D", x, (1, 3, 3, 16), padding="SAME", depth_multiplier=1)
    model = net.imported(net.weighted("CONV_2D", x, (32, 3, 3, 16), padding="SAME"))
    sizes = [{"b": 1 + h % 2, "h": h, "w": w} for h in (1, 2, 5, 17) for w in (1, 4, 9, 30)]
    assert not any(check(net, model, {"x1": (2, 17, 30, 3)}, sizes, "bhw", system, isa, tmp_path))


def test_batches_with_one_name_are_one_extent(tmp_path):
    net = Open()
    model = net.imported(*(net.add("ABS", net.open("b", "n")) for _ in range(2)))
    sizes = [{"b": b, "n": n} for b, n in ((3, 5), (1, 2))]
    assert not any(check(net, model, {"x1": (3, 5)}, sizes, "bnn", X86, "avx2", tmp_path))


def test_an_output_whose_shape_the_data_decides(tmp_path):
    net = Open()
    model = net.imported(net.add(extra.NONZERO, net.add("GREATER", net.open(2, "n"), [0.0])))
    sizes = [{"n": n} for n in (9, 1, 0, 9)]
    assert not any(check(net, model, {"x1": (2, 9)}, sizes, "n", X86, "avx2", tmp_path))


def test_the_header_names_the_fewest_extents_and_the_example_runs(tmp_path):
    net, model = decoder()
    build_library(
        model, X86.require().platform, settings=LibrarySettings(max_shapes=DECODER_MAXIMA)
    ).write(tmp_path)
    header = (tmp_path / "model.h").read_text()
    for line in (
        "EXTENT_COUNT 2",
        'EXTENT_0_NAME "n"',
        "EXTENT_1_MAX 30",
        "input 2 is [1, 1, n + p]",
    ):
        assert line in header.replace("p + n", "n + p")
    inputs = net.draw({"b": 1, "n": 3, "p": 5})
    for name, x in zip("abc", inputs, strict=True):
        x.tofile(tmp_path / name)
    build = ["cc", *STRICT, "-I.", "model_example/main.c", "libmodel.a", "-o", "example"]
    for command in build, ["./example", "3", "5", *"abcyz"]:
        subprocess.run(command, cwd=tmp_path, check=True)
    expected = [y.ravel() for y in nncli.compile(model).run(inputs).values()]
    assert_same([np.fromfile(tmp_path / name, "f4") for name in "yz"], expected)


def test_the_same_model_gives_the_same_bytes():
    settings = LibrarySettings(max_shapes=DECODER_MAXIMA)
    libraries = [build_library(decoder()[1], X86.platform, settings=settings) for _ in range(4)]
    assert len({bytes(each.archive) for each in libraries}) == 1


def test_the_weights_stand_once():
    net = Open()
    model = net.imported(net.weighted("FULLY_CONNECTED", net.open("n", 256), (256, 256)))
    library = build_library(
        model, X86.platform, settings=LibrarySettings(max_shapes={"x1": (500, 256)})
    )
    assert len(library.archive) < 1.1 * 4 * 256 * 256


@pytest.mark.parametrize(
    ("maxima", "message"),
    [
        ({}, 'input "x1" is .*, but a library must know how large'),
        ({"x1": (1, 20, 16)}, 'input "x2" is .*, but a library must know how large'),
        ({"x1": (1, 20, 17)}, r"the model takes \[\?,\?,16\]"),
        ({"y": (1,)}, 'no input "y"'),
        ({"x1": (9, 10**8, 16), "x2": (9, 10**8, 16)}, "could take more than"),
    ],
)
def test_maxima_that_do_not_suit_the_model(maxima, message):
    with pytest.raises(BadData, match=message):
        build_library(decoder()[1], X86.platform, settings=LibrarySettings(max_shapes=maxima))


def test_a_size_without_a_bound_is_refused():
    net = Open()
    length = net.add("CAST", net.open(1), output=tensor(I32))
    with pytest.raises(BadData, match="the data decides the size"):
        build_library(net.imported(net.add(extra.RANGE, length=length)), X86.platform)
