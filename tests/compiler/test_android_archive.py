"""Android archives, whose x86-64 library runs on this machine's JVM."""

import io
import subprocess
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest

import nncli
from nncli.compiler.android import java
from nncli.compiler.android.archive import build_archive
from nncli.compiler.android.names import identifiers
from nncli.compiler.standalone.objects import LibrarySettings
from nncli.errors import BadData, OpFailed
from nncli.graph import Builder
from nncli.model import OperandType
from nncli.ops import extra
from nncli.tensors import random_inputs
from nncli.tensors.described import TensorMetadata
from nncli.tensors.metadata import Metadata
from nncli.tensors.preprocessing import Preprocessing, with_record
from tests import ROOT
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import SAMPLES
from tests.compiler.harness import BOOL, F32, I32, U8, assert_same
from tests.compiler.java_programs import (
    PROGRAMS,
    RESET,
    RESIZE,
    RUN,
    require_jdk,
    run_java,
    run_steps,
)
from tests.compiler.open_nets import Open

DIGITS = ROOT / "samples" / "digits.nnm"


@pytest.fixture(scope="module", autouse=True)
def jdk():
    require_jdk()


def doubler(name="x", size=1 << 16):
    net = Builder()
    x = net.input(name, F32, [size])
    return net.model(net.add("ADD", x, x))


@pytest.fixture(scope="module")
def doubling(jdk):
    """Its name starts one of libc's functions, and its package needs JNI's escapes."""
    return build_archive(doubler(), "com.example.my_app", LibrarySettings("sem"))


def check(archive, steps, expected, folder):
    outputs = run_steps(bytes(archive.archive), archive.java_class, steps, expected, folder)
    assert_same(outputs, [each.ravel() for each in expected])
    return outputs


def reference(model, inputs):
    return list(nncli.compile(model, ["nnapi-reference"]).run(inputs).values())


def test_the_command_writes_a_classifier_that_gives_the_references_bytes(tmp_path):
    options = ["--target", "android-aar", "--name", "digits", "--package", "org.demo"]
    report = cli_json(
        "compile", DIGITS, *options, "--labels", SAMPLES / "digit_labels.txt", "-o", tmp_path
    )
    assert b"seven" in zipfile.ZipFile(tmp_path / "digits.aar").read("Digits.java")
    assert (report["class"], report["files"]) == ("org.demo.Digits", [f"{tmp_path}/digits.aar"])
    model = nncli.load(DIGITS)
    images = np.random.default_rng(0).integers(0, 256, (5, *model.inputs["image"].dims), np.uint8)
    expected = [reference(model, [image])[0] for image in images]
    archive, steps = (tmp_path / "digits.aar").read_bytes(), [(RUN, [image]) for image in images]
    outputs = run_steps(archive, report["class"], steps, expected, tmp_path)
    assert [each.tobytes() for each in outputs] == [each.tobytes() for each in expected]


def test_the_report_says_what_each_image_input_takes(tmp_path):
    net = Builder()
    images = net.input("a", F32, [1, 2, 2, 3]), net.input("b", U8, [1, 2, 2, 3], 1 / 128, 128)
    model = net.model(*(net.add("RELU", image) for image in images))
    record = {"a": Preprocessing((1, 2, 3), (4,), bgr=True), "b": Preprocessing((127.5,), (127.5,))}
    nncli.save(with_record(model, record), path := tmp_path / "model.nnm")
    shown = words(cli("compile", path, "--target", "android-aar", "-o", tmp_path).stdout)
    assert "a: TENSOR_FLOAT32 [1,2,2,3] it takes (pixel − 1,2,3) / 4 in BGR" in shown
    assert "zero point 128 it takes plain RGB bytes" in shown


def test_state_is_kept_until_reset(tmp_path):
    files = pytest.importorskip("tests.tflite_files")
    weights = files.floats(8, 4), files.floats(8, 8), files.floats(8)
    inputs = [files.fed(files.floats(1, 4)), *weights, files.variable((1, 8))]
    file = files.one_operator("RNN", inputs, files.out(shape=[1, 8]), files.options("RNN"))
    model = nncli.load(file.save(tmp_path))
    stream = nncli.compile(model, ["nnapi-reference"]).stream()
    expected = [each for _ in range(3) for each in stream.run(file.values).values()]
    assert not np.allclose(expected[0], expected[1])
    runs = [(RUN, file.values)] * 3
    check(build_archive(model), [*runs, (RESET, []), *runs], expected * 2, tmp_path)


@pytest.mark.slow
def test_a_published_model_with_state_is_exact(shared, tmp_path):
    model = nncli.load(shared / "models/trained_lstm_int8.tflite")
    stream, inputs = nncli.compile(model, ["nnapi-reference"]).stream(), random_inputs(model.main)
    expected = [each for _ in range(3) for each in stream.run(inputs).values()]
    runs, archive = [(RUN, inputs)] * 3, build_archive(model)
    check(archive, [*runs, (RESET, []), *runs], expected * 2, tmp_path)


@pytest.mark.slow
def test_ssd_finds_the_cat(shared, tmp_path):
    model = nncli.load(shared / "models/coco_ssd_mobilenet_v1_quant.tflite")
    with pytest.importorskip("PIL.Image").open(shared / "inputs/cat.bmp") as photo:
        image = np.asarray(photo.resize((300, 300)))[None]
    archive, expected = build_archive(model), reference(model, [image])
    fields = "float[] boxes, float[] classes, float[] scores, float[] count"
    assert f"Outputs has {fields}" in archive.signatures
    outputs = check(archive, [(RUN, [image])], expected, tmp_path)
    assert [each.tobytes() for each in outputs] == [each.tobytes() for each in expected]
    image.tofile(tmp_path / "cat")
    (tmp_path / "Main.java").write_text("""
        import java.nio.file.*;
        import nncli.models.Model;
        public class Main { public static void main(String[] arguments) throws Exception {
          var found = new Model(2).run(Files.readAllBytes(Path.of("cat")));
          System.out.print(Model.LABELS.get((int) found.classes[0]) + (found.scores[0] > 0.7));
        } }""")
    assert run_java(bytes(archive.archive), "Main.java", tmp_path) == b"cattrue"


@pytest.mark.slow
def test_each_type_has_its_own_array_and_buffer(tmp_path):
    net = Builder()
    types = OperandType.TENSOR_FLOAT16, I32, BOOL
    half, whole, flag = (net.input(f"x{n}", type, [5]) for n, type in enumerate(types))
    results = net.add("NEG", half), net.add("NEG", whole), net.add("LOGICAL_NOT", flag)
    model = net.model(*results)
    archive, inputs = build_archive(model), random_inputs(model.main)
    assert archive.signatures[0] == "Outputs run(short[] x0, int[] x1, byte[] x2)"
    check(archive, [(RUN, inputs)], reference(model, inputs), tmp_path)


def test_no_mistake_crashes_the_vm(doubling, tmp_path):
    printed = run_java(bytes(doubling.archive), PROGRAMS / "Mistakes.java", tmp_path).decode()
    wrong = """no threads, too many threads, short array, short, long, heap, read-only output,
        big-endian, misaligned, same, overlapping, changed shape"""
    assert dict(line.split(": ") for line in printed.splitlines()) == {
        **{mistake.strip(): "IllegalArgumentException" for mistake in wrong.split(",")},
        **dict.fromkeys(["null", "null array"], "NullPointerException"),
        **dict.fromkeys(["closed", "closed, with arrays"], "IllegalStateException"),
        **dict.fromkeys(["read-only input", "adjacent", "closed twice"], "fine"),
        **dict.fromkeys(["races", "threads end"], "true"),
    }


def test_open_extents_and_an_output_that_the_data_sizes(tmp_path):
    net = Open()
    x = net.open(2, "n")
    model = net.imported(net.add(extra.NONZERO, net.add("GREATER", x, [0.0])), net.add("NEG", x))
    archive = build_archive(model, settings=LibrarySettings(max_shapes={"x1": (2, 9)}))
    assert "void resize(int n)" in archive.signatures
    steps, expected = [], []
    for n in 1, 9, 0, 4:
        inputs = net.draw({"n": n})
        steps += (RESIZE, [n]), (RUN, inputs)
        expected += reference(model, inputs)
    check(archive, steps, expected, tmp_path)

    (tmp_path / "Main.java").write_text("""
        public class Main { public static void main(String[] arguments) {
          var model = new nncli.models.Model();
          Runnable[] calls = {
            () -> model.outputShape(0), () -> model.outputShape(2), () -> model.resize(10),
            () -> model.run(new float[18]), () -> model.resize(-1), () -> model.resize(2),
            () -> model.run(new float[18]), () -> model.run(new float[4])};
          for (Runnable call : calls) {
            try { call.run(); System.out.println("fine"); }
            catch (RuntimeException error) { System.out.println(error.getClass().getName()); }
          }
        } }""")
    printed = run_java(bytes(archive.archive), "Main.java", tmp_path).decode()
    thrown = printed.replace("java.lang.Illegal", "").replace("Exception", "").split()
    assert " ".join(thrown) == "State Argument Argument State Argument fine Argument fine"


@pytest.mark.slow
def test_names_and_labels_stay_text(tmp_path, monkeypatch):
    name = 'a"); } */ \\u0022 \n\r\0 $x ${y} <é😀>'
    labels = (name, "", "3:a", "猫" * 70_000, *map(str, range(22_000)))
    net = Builder()
    x = net.input(name, U8, [2, 3], scale=0.5, zero_point=200)
    model = net.model(net.add("RELU", x))
    described = {model.main.output_names[0]: TensorMetadata("class", labels=labels)}
    monkeypatch.setattr(java, "read_metadata", lambda _: Metadata({}, described))
    (tmp_path / "Main.java").write_text("""
        import static nncli.models.Model.*;
        public class Main { public static void main(String[] arguments) throws Exception {
          var x = INPUTS.get(0);
          String facts = x + " " + x.scale + " " + x.zeroPoint + " " + x.dequantize((byte) 255)
              + " " + x.quantize(-99.25f) + " " + x.quantize(1e9f) + "|" + String.join("|", LABELS);
          System.out.write(facts.getBytes("UTF-8"));
          System.out.flush();
        } }""")
    printed = run_java(bytes(build_archive(model).archive), "Main.java", tmp_path).decode()
    assert printed.split("|") == [f"{name}: uint8[2, 3] 0.5 200 27.5 1 -1", *labels]


def test_identifiers_are_plain_and_distinct():
    names = ["TFLite_Boxes:1", "class", "a_b", "a.b", "3d", "", "猫", "output0", "x", "y" * 99]
    expected = ["tfliteBoxes1", *(f"output{n}" for n in range(1, len(names)))]
    assert identifiers(names, "output", taken=["x"]) == expected


def test_what_the_archive_holds(doubling, tmp_path):
    archive = zipfile.ZipFile(io.BytesIO(bytes(doubling.archive)))
    manifest = ElementTree.fromstring(archive.read("AndroidManifest.xml"))
    assert manifest.get("package") == "com.example.my_app.libsem"
    assert b"class com.example.my_app.Sem { native <methods>; }" in archive.read("proguard.txt")
    classes = zipfile.ZipFile(archive.open("classes.jar"))
    assert classes.read("com/example/my_app/Sem.class")[6:8] == bytes([0, 52])  # Java 8
    path = archive.extract("jni/arm64-v8a/libsem.so", tmp_path)
    shown = subprocess.check_output(["readelf", "--all", "--wide", path], text=True)
    for part in "AArch64 feature: BTI", "GNU_EH_FRAME", "[libc.so]", "my_1app_Sem_nativeRun":
        assert part in shown


def test_it_is_the_same_each_time_and_replaces_only_its_own_file(doubling, tmp_path):
    again = build_archive(doubler(), "com.example.my_app", LibrarySettings("sem"))
    assert bytes(again.archive) == bytes(doubling.archive)
    (path,) = doubling.write(tmp_path)
    doubling.write(tmp_path)
    with zipfile.ZipFile(path, "a") as edited:
        edited.writestr("assets/mine.txt", "mine")
    for content in path.read_bytes(), b"":
        path.write_bytes(content)
        with pytest.raises(BadData, match="would overwrite"):
            doubling.write(tmp_path)
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("package", "name", "message"),
    [
        *((each, "m1", "Java package") for each in ("", "a..b", "a.new", "java.x", 'a"', "é")),
        *(("a", each, "cannot name a Java class") for each in ("", "1x", "a-b", "x" * 300)),
        *(("a", each, "cannot be called") for each in ("string", "tensor", "outputs", "List")),
        ("a", "log", "liblog.so of its own"),
    ],
)
def test_names_that_cannot_be_used(package, name, message):
    with pytest.raises(BadData, match=message):
        build_archive(doubler(), package, LibrarySettings(name))


def test_a_missing_or_broken_jdk_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(OpFailed, match="needs javac"):
        build_archive(doubler())
    (javac := tmp_path / "bin" / "javac").parent.mkdir()
    javac.write_text("#!/bin/sh\necho 'invalid flag: --release' >&2; exit 2")
    javac.chmod(0o755)
    with pytest.raises(OpFailed, match="failed: invalid flag: --release"):
        build_archive(doubler(size=1))


@pytest.mark.parametrize(
    "options",
    [["--target", "x86_64-linux", "--package", "a"], ["--target=android-aar", "--isa=neon"]],
)
def test_options_that_do_not_go_together(options, tmp_path):
    assert "android-aar" in cli("compile", DIGITS, *options, "-o", tmp_path, status=2).stderr
