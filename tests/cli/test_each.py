import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import nncli
from nncli import OperandType
from nncli.datasets import find_files
from nncli.datasets.journal import open_journal
from tests.cli import fragile
from tests.cli.harness import cli, cli_json, words

CLASSES = 8
RUN = ("run", "model.nnm", "--each", "data", "--output", "out")
ON_REFERENCE = (*RUN, "--device", "nnapi-reference")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Holds a model whose scores are its input, doubled."""
    monkeypatch.chdir(tmp_path)
    builder = nncli.Builder()
    x = builder.input("x", OperandType.TENSOR_FLOAT32, [1, CLASSES])
    nncli.save(builder.model(builder.add("ADD", x, x, name="y")), "model.nnm")
    return tmp_path


@pytest.fixture
def sample(folder):
    def save(name, best=0, first=None):
        """Its classes rank from `best` upwards."""
        values = np.roll(np.arange(CLASSES, 0, -1, dtype=np.float32), best)
        values[0] = first or values[0]
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / "data" / name, values)
        return values

    return save


def rows(folder):
    with (folder / "out" / "summary.csv").open(newline="", encoding="utf-8") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def test_each_file_gets_its_outputs_and_a_bad_one_stops_nothing(folder, sample):
    values = sample("deep/z.npy", 3)
    sample("a.npy")
    sample(".hidden/b.npy")
    (folder / "data" / "bad.npy").write_text("not an array")
    (folder / "data" / "notes.md").write_text("")

    result = cli(*ON_REFERENCE, "--jobs", 2, status=1)
    assert "3 files: 2 done, 1 failed" in result.stdout
    assert "failed bad.npy:" in result.stderr
    assert "skipping 1 of its files" in result.stderr
    with np.load("out/deep/z.npy.npz") as saved:
        assert saved["y"].tolist() == [(2 * values).tolist()]
    errors = {name: bool(row["error"]) for name, row in rows(folder).items()}
    assert errors == {"a.npy": False, "bad.npy": True, "deep/z.npy": False}


def test_accuracy_from_a_table_and_from_folders(folder, sample):
    for name, best in {"ant/a.npy": 0, "cow/b.npy": 0, "sea_eel/c.npy": 0, "ant/d.npy": 1}.items():
        sample(name, best)
    (folder / "labels.txt").write_text("ant\nbee\ncow\ndog\nelk\nSea eel, conger\nfox\ngnu\n")
    (folder / "truth.csv").write_bytes(
        b"\xef\xbb\xbffile;label\r\nant\\a.npy;ant\r\nb;4\r\nc.npy;5\r\n"
    )

    report = cli_json(*ON_REFERENCE, "--labels", "labels.txt", "--true-labels", "truth.csv")
    assert (report["labelled"], report["top1"], report["top5"]) == (3, 1 / 3, 2 / 3)
    assert report["devices"] == {"nnapi-reference": 1}

    scoring = "--labels", "labels.txt", "--true-labels", "folders", "--top", 2
    shown = words(cli(*ON_REFERENCE, *scoring, "--summary", "s.jsonl").stdout)
    assert "4 in an earlier run" in shown
    assert "top-1 accuracy 25.0% (1 of 4) top-5 accuracy 50.0% (2 of 4)" in shown
    first = json.loads((folder / "s.jsonl").read_text().splitlines()[0])
    assert first | {"milliseconds": 0} == {
        "file": "ant/a.npy",
        "class": 0,
        "label": "ant",
        "score": 16,
        "class_2": 1,
        "label_2": "bee",
        "score_2": 14,
        "true_class": 0,
        "top1": True,
        "top5": True,
        "milliseconds": 0,
        "error": None,
    }


def test_scores_of_nan_do_not_pass_for_the_first_class(folder):
    (folder / "data" / "0").mkdir(parents=True)
    np.save("data/0/a.npy", np.full(CLASSES, np.nan, np.float32))
    report = cli_json(*ON_REFERENCE, "--true-labels", "folders")
    assert (report["labelled"], report["top1"], report["top5"]) == (1, 0, 0)


def test_names_and_labels_stay_text_in_the_csv(folder, sample):
    sample("=1+1,x.npy")
    (folder / "labels.json").write_text(json.dumps(['@SUM("a")', "007", *"cdefgh"]))
    cli(*ON_REFERENCE, "--labels", "labels.json", "--top", 2)
    assert '"\'=1+1,x.npy",0,"\'@SUM(""a"")",16.0,1,"007",' in (
        (folder / "out" / "summary.csv").read_text()
    )


def test_only_what_is_new_changed_or_missing_runs_again(folder, sample):
    for name in "abcd":
        sample(f"{name}.npy")
    cli(*ON_REFERENCE)
    sample("e.npy")
    sample("a.npy", 5)
    os.utime("data/a.npy", (1, 1))
    (folder / "out" / "b.npy.npz").unlink()
    assert cli_json(*ON_REFERENCE, "--top", 1)["resumed"] == 2
    assert [row["class"] for row in rows(folder).values()] == list("50000")

    assert "--restart" in cli(*ON_REFERENCE, "--dequantize", status=1).stderr
    assert cli_json(*ON_REFERENCE, "--dequantize", "--restart")["resumed"] == 0


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process group")
def test_ctrl_c_ends_the_run_cleanly_and_it_resumes(folder, sample, monkeypatch):
    fragile.install(folder, monkeypatch)
    for name in "abd":
        sample(f"{name}.npy")
    sample("c.npy", first=fragile.HANG)
    process = subprocess.Popen(
        [sys.executable, "-c", "from nncli.cli import main; main()", *RUN, "-d", "fragile"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    while not (folder / "out" / "b.npy.npz").exists() and process.poll() is None:
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGINT)
    assert (process.communicate(timeout=30)[1].strip(), process.returncode) == (b"interrupted", 130)
    assert not list((folder / "out").glob("*.partial")) + list((folder / "out").glob("*.csv"))

    sample("c.npy", first=fragile.CRASH)
    report = cli_json(*RUN, "-d", "fragile", status=1)
    assert (report["files"], report["failed"]) == (4, 1)
    assert report["resumed"] in (1, 2)  # the signal may land between b's file and its record
    assert 'operation 0 ADD "y"' in rows(folder)["c.npy"]["error"]
    assert "it crashed" in rows(folder)["c.npy"]["error"]


def test_a_pattern_with_an_input_that_all_files_share(folder, sample):
    builder = nncli.Builder()
    gain = builder.input("gain", OperandType.TENSOR_FLOAT32, [1])
    x = builder.input("x", OperandType.TENSOR_FLOAT32, [CLASSES])
    nncli.save(builder.model(builder.add("MUL", x, gain, name="y")), "gain.nnm")
    values = sample("one/a.npy")
    sample("one/b.npy")
    run = "run", "gain.nnm", "--each", "data/*/a.*", "-o", "out", "-d", "nnapi-reference"
    assert cli_json(*run, "--input", "gain=3")["files"] == 1
    with np.load("out/one/a.npy.npz") as saved:
        assert saved["y"].tolist() == (3 * values).tolist()
    assert "must begin with its name" in words(cli(*run, "--input", "3", status=1).stderr)


@pytest.mark.parametrize(
    "command",
    [
        ON_REFERENCE,
        ("compare", "model.nnm", "model.nnm", "--each", "data", "--device", "nnapi-reference"),
        ("quantize", "model.nnm", "small.nnm", "--calibrate", "data"),
    ],
)
def test_the_shared_input_may_come_from_standard_input(sample, command):
    builder = nncli.Builder()
    x, offset = (builder.input(n, OperandType.TENSOR_FLOAT32, [1, CLASSES]) for n in ("x", "b"))
    nncli.save(builder.model(builder.add("ADD", x, offset)), "model.nnm")
    sample("a.npy")
    cli(*command, "--input", "b=-", stdin="1,2,3,4,5,6,7,8")


def test_a_second_run_in_the_same_folder_is_refused(folder, sample):
    sample("a.npy")
    with open_journal(folder / "out"):
        assert "another run is writing" in cli(*RUN, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "reason"),
    [
        (["--each", "absent", "-o", "out"], 1, "no input file"),
        (["--each", "~nouser/*", "-o", "out"], 1, "no input file"),
        (["--each", "data", "-o", "data"], 1, "lies in the output folder"),
        (["--each", "data", "-o", "model.nnm"], 1, "model.nnm"),
        (["--each", "data", "-o", "out", "--true-labels", "truth.txt"], 1, "line 2: the class"),
        (["--each", "data", "-o", "out", "--true-labels", "folders"], 1, "a class to no file"),
        (["--each", "data"], 2, "needs one --output"),
        (["--each", "data", "-o", "out", "--summary", "s.xls"], 2, ".csv or .jsonl"),
        (["--each", "data", "-o", "out", "--expect", "y.npy"], 2, "cannot be used with --each"),
        (["--jobs", 2], 2, "--jobs needs --each"),
    ],
)
def test_refusals(folder, sample, arguments, status, reason):
    sample("a.npy")
    (folder / "truth.txt").write_text("a.npy 1\nb.npy 8\n")
    assert reason in words(cli("run", "model.nnm", *arguments, status=status).stderr)


def test_a_file_of_the_same_name_size_and_time_in_another_data_set_is_run(folder, sample):
    for name, best in {"train/a.npy": 1, "train/b.npy": 1, "val/a.npy": 2}.items():
        sample(name, best)
        os.utime(folder / "data" / name, (1, 1))
    run = "run", "model.nnm", "-o", "out", "-d", "nnapi-reference", "--top", 1, "--each"
    cli(*run, "data/train")
    assert "not in this data set (1)" in words(cli(*run, "data/val").stderr)
    assert rows(folder)["a.npy"]["class"] == "2"


def test_a_data_set_that_is_renamed_into_the_place_of_another_is_run(folder, sample, monkeypatch):
    sample("train/a.npy", 1)
    sample("val/a.npy", 2)
    real_stat = os.stat

    def with_equal_times(*arguments, **options):
        return os.stat_result((*real_stat(*arguments, **options)[:7], 1, 1, 1))

    monkeypatch.setattr(os, "stat", with_equal_times)
    run = "run", "model.nnm", "-o", "out", "-d", "nnapi-reference", "--top", 1, "--each", "data/val"
    cli(*run)
    (folder / "data/val").rename(folder / "data/old")
    (folder / "data/train").rename(folder / "data/val")
    cli(*run)
    assert rows(folder)["a.npy"]["class"] == "1"


@pytest.mark.parametrize(
    "damaged",
    [lambda file: file[:40], lambda file: bytes(len(file)), lambda file: bytes(99) + file[99:]],
    ids=["cut short", "never written", "with a hole"],
)
def test_a_damaged_result_is_computed_again(folder, sample, damaged):
    sample("a.npy")
    cli(*ON_REFERENCE)
    result = folder / "out" / "a.npy.npz"
    whole = result.read_bytes()
    result.write_bytes(damaged(whole))
    assert cli_json(*ON_REFERENCE)["resumed"] == 0
    assert result.read_bytes() == whole


def test_restart_deletes_earlier_results_and_nothing_else(folder, sample):
    sample("deep/old.npy")
    cli(*ON_REFERENCE)
    (folder / "data/deep/old.npy").rename(folder / "data/new.npy")
    (folder / "out/mine.npz").touch()
    cli(*ON_REFERENCE, "--restart", "--summary", "s.csv")
    assert sorted(path.name for path in folder.glob("out/[!.]*")) == ["mine.npz", "new.npy.npz"]


def test_earlier_results_are_inputs_only_when_named(folder, sample):
    sample("a.npy")
    run = "run", "model.nnm", "--each", "data", "-d", "nnapi-reference"
    cli(*run, "-o", "data/first", "--summary", "data/s.csv")
    cli(*run, "-o", "data/second")
    assert find_files("data").names == find_files("data/**/*.*").names == ["a.npy"]
    assert find_files("data/second").names == ["a.npy.npz"]

    (folder / "data/b.csv").write_text("1,2,3,4,5,6,7,8")
    refused = cli(*run, "-o", "out", "--summary", "data/b.csv", status=1)
    assert "the command reads" in words(refused.stderr)


def test_a_timeout_that_is_too_long_for_a_timer_is_shortened(sample):
    sample("a.npy")
    assert cli_json(*ON_REFERENCE, "--hang-timeout", "1e12", "--timeout", "1e300")["failed"] == 0
