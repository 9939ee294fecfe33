import json
from pathlib import Path
from xml.etree import ElementTree

from tests.cli import fragile
from tests.cli.harness import cli, cli_json, words

SPECS = Path(__file__).parents[2] / "samples" / "specs"
NEGATION = """\
x = Input("x", ("TENSOR_FLOAT32", [2]))
y = Output("y", ("TENSOR_FLOAT32", [2]))
Model().Operation("NEG", x).To(y)
"""


def negation(path, **examples):
    lines = [
        f"Example({{x: {given}, y: {wanted}}}, name={name!r}).DisableLifeTimeVariation()\n"
        for name, (given, wanted) in examples.items()
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(NEGATION + "".join(lines))
    return path


def test_the_samples_pass_and_are_summed_by_operation():
    report = cli_json("test", SPECS, SPECS / "dense.mod.py", "--jobs", 2)
    assert (report["passed"], report["failed"], report["skipped"]) == (68, 0, 0)
    assert report["operations"]["FULLY_CONNECTED"] == {"passed": 48, "failed": 0, "skipped": 0}
    assert "ADD" not in report["operations"]  # only variations add one


def test_an_unsupported_case_is_skipped_with_the_reason():
    shown = words(cli("test", SPECS, "-k", "DENSE_relu6", "--device", "feature-level-1").stdout)
    assert (
        "2 cases: FULLY_CONNECTED: feature-level-1: FULLY_CONNECTED of TENSOR_FLOAT16 needs"
        in shown
    )
    assert "8 passed, 0 failed, 4 skipped in 1 spec on feature-level-1" in shown


def test_failures_and_mistakes_are_shown_and_the_rest_still_runs(tmp_path):
    (tmp_path / "a.mod.py").write_text("print('noise')\nModle()\n")
    (tmp_path / "b.mod.py").write_text("import os\nos._exit(3)\n")
    negation(
        tmp_path / "deep" / "c.mod.py", **{"\x1b<": ([1, 2], [-1, 2]), "ok": ([1, 2], [-1, -2])}
    )
    junit = tmp_path / "reports" / "junit.xml"

    shown = words(cli("test", tmp_path, "--junit", junit, status=1).stdout)
    assert "a.mod.py:2 NameError: name 'Modle' is not defined fix: did you mean Model?" in shown
    assert "b.mod.py it crashed: exit status 3" in shown
    assert 'c.mod.py:4 output "y": 1 of 2 elements differ' in shown
    assert "the worst, [1], is -2.0, but 2.0 ± 1.12e-05 was expected" in shown
    assert "1 passed, 3 failed" in shown
    assert "\x1b" not in shown

    root = ElementTree.parse(junit).getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    assert "the worst" in root.find(".//failure").get("message")


def test_a_driver_that_crashes_or_hangs_fails_that_case_alone(tmp_path, monkeypatch):
    fragile.install(tmp_path, monkeypatch)
    firsts = {"crash": fragile.CRASH, "hang": fragile.HANG, "fine": 1}
    spec = negation(tmp_path / "s.mod.py", **{k: ([n, 0], [-n, 0]) for k, n in firsts.items()})
    report = cli_json("test", spec, "--device", "fragile", "--hang-timeout", 2, status=1)
    assert [(case["status"], case["message"].partition(":")[0]) for case in report["cases"]] == [
        ("failed", "it crashed"),
        ("failed", "it hung"),
        ("passed", ""),
    ]


def test_exported_cases_run_again_and_stay_inside_their_folder(tmp_path):
    same = ([1, 2], [-1, -2])
    negation(tmp_path / "one" / "s.mod.py", **{"/../../x": same, "?..?..?x": same})
    negation(tmp_path / "two" / "s.mod.py", plain=same)
    out = tmp_path / "out"
    cli("test", tmp_path / "one", tmp_path / "two", "--export", out)

    folders = sorted(path.parent.relative_to(out).as_posix() for path in out.rglob("model.nnm"))
    assert folders == ["one/s/s__.._.._x", "one/s/s__.._.._x_2", "two/s/s_plain"]
    case = out / folders[-1]
    assert json.loads((case / "case.json").read_text())["tolerances"]["y"]["atol"] == 1e-5
    files = "--input", case / "inputs.npz", "--expect", case / "expected.npz"
    assert cli_json("run", case / "model.nnm", "-d", "nnapi-reference", *files)["passed"]


def test_refusals(tmp_path):
    (tmp_path / "setup.py").write_text("raise SystemExit")
    for arguments, reason in [
        ([tmp_path], "holds no .mod.py"),
        ([tmp_path / "setup.py"], "must end in .mod.py"),
        ([tmp_path / "absent"], "No such file"),
        ([SPECS, "-k", "nothing"], "no case's name contains nothing"),
        ([SPECS, "--device", "cpu-jot"], "did you mean cpu-jit?"),
    ]:
        assert reason in words(cli("test", *arguments, status=1).stderr)


def test_the_help_says_that_specs_are_executed():
    assert "A spec is a Python program, and this command executes it" in words(
        cli("test", "--help").stdout
    )


def test_a_run_in_which_no_case_reached_the_driver_fails(tmp_path):
    invalid = NEGATION.replace('"NEG", x', '"NEG", x, x')
    must_fail = "Example({x: [1, 2], y: [0, 0]}).DisableLifeTimeVariation().ExpectFailure()"
    (tmp_path / "invalid.mod.py").write_text(invalid + must_fail)
    negation(tmp_path / "fallback.mod.py", plain=([1, 2], [-1, -2]))
    result = cli("test", tmp_path, "-d", "feature-level-1", "-d", "nnapi-reference", status=1)
    assert "0 passed, 0 failed, 2 skipped" in result.stdout
    assert "before any driver sees it" in words(result.stdout)
    assert "nothing was checked" in result.stderr


def test_a_spec_names_the_operations_and_types_of_an_extension(tmp_path):
    (tmp_path / "s.mod.py").write_text(
        """
import struct
n = Input("n", ("com.example.fibonacci:INT64", []))
params = struct.pack("<dq", 0.5, 10)
y = Output("y", ("com.example.fibonacci:TENSOR_QUANT64_ASYMM", [3]), extraParams=params)
Model().Operation("com.example.fibonacci:FIBONACCI", n).To(y)
Example({n: [3], y: [12, 12, 14]}, {n: [3], y: [12, 12, 16]})
"""
    )
    report = cli_json("test", tmp_path, "-d", "sample-fibonacci", status=1)
    assert [case["status"] for case in report["cases"]] == ["passed", "failed"]
