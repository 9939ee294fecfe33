"""Layers of Keras convert, run, and can be made to reach the device."""

import re

import numpy as np
import pytest

import nncli
from tests.cli.harness import cli, cli_json, words
from tests.tflite_files import (
    PLAIN_KERNELS,
    File,
    assert_agree,
    fed,
    litert_outputs,
    our_outputs,
    reasons,
)
from tests.workflows.delegate.files import x
from tests.workflows.delegate.harness import adapted, delegated
from tests.workflows.delegate.keras_files import (
    LAYERS,
    batched,
    dilated_sequence,
    dynamic_range_dense,
    first_state,
    returned_sequence,
)

pytestmark = pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")

CLIENT = "--client", "tflite"


def results(content, inputs):
    return litert_outputs(content, inputs, PLAIN_KERNELS)


def converted(file, folder, inputs=None):
    """The imported model, once it and the file written from it have given LiteRT's results."""
    inputs, target = inputs or file.values, folder / "converted.tflite"
    expected, model = results(file.to_bytes(), inputs), nncli.load(file.save(folder))
    nncli.save(model, target)
    assert_agree(results(target.read_bytes(), inputs), expected, steps=1)
    shapes = {name: array.shape for name, array in zip(model.inputs, inputs, strict=True)}
    sized = nncli.load(file.save(folder), input_shapes=shapes)
    assert_agree(our_outputs(sized, inputs), expected, steps=1)
    return model


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_imported_with_every_shape_known(name, tmp_path):
    model = nncli.validate(converted(LAYERS[name], tmp_path)).model
    results = (g.select(o.outputs) for g in model.graphs for o in g.operations)
    assert all(y.dims for ys in results for y in ys)


@pytest.mark.parametrize("level", [4, 8])
@pytest.mark.parametrize("name", LAYERS)
def test_the_delegate_takes_all_of_an_adapted_layer(name, level, tmp_path):
    file, target = LAYERS[name], tmp_path / "adapted.tflite"
    assert not adapted(file.save(tmp_path), target, level)
    prediction = delegated(target, level).prediction
    assert not prediction.left and not prediction.troubles()
    (nodes,) = prediction.partitions
    assert all(node.version <= 3 for node in nodes if node.builtin == "TRANSPOSE_CONV")
    steps = int(name == "an int8 first state")  # its constants are folded with NNAPI's rounding
    expected = results(file.to_bytes(), file.values)
    assert_agree(results(target.read_bytes(), file.values), expected, steps)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_dilated_sequence_keeps_a_batch_of_any_size(dtype, tmp_path):
    file, batch = dilated_sequence(dtype), [x(dtype, 5, 7, 2).value]
    assert bool(reasons(converted(file, tmp_path, batch))) == (dtype == "int16")
    np.save(tmp_path / "x.npy", batch[0])
    cli("run", file.save(tmp_path), "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert_agree([np.load(tmp_path / "y.npy")], results(file.to_bytes(), batch))


def test_a_carried_node_waits_for_a_batch_that_only_a_run_tells(tmp_path):
    file = File()
    add = file.main.add
    tiled = add("TILE", [x("float32", 1, 4, 2), fed([3, 1, 1])], batched("float32", 4, 2))
    file.main.gives(add("BATCH_TO_SPACE_ND", [tiled, [3], [[0, 0]]], batched("float32", 12, 2)))
    ours = our_outputs(nncli.load(file.save(tmp_path)), file.values)
    assert_agree(ours, results(file.to_bytes(), file.values))


def test_what_follows_a_fill_of_unknown_size_reads_back(tmp_path):
    converted(first_state(is_constant=False), tmp_path)
    assert all(o.is_declared for o in nncli.load(tmp_path / "converted.tflite").main.operations)


def test_a_list_that_changes_its_length_is_not_taken_for_one_that_is_written_in_place(tmp_path):
    model = converted(returned_sequence(skip=0), tmp_path)
    assert "SLICE" in {o.type for graph in model.graphs for o in graph.operations}


def test_a_write_beyond_the_list_fails_before_and_after_adapt(tmp_path):
    file, target = returned_sequence(4, length=3), tmp_path / "adapted.tflite"
    assert adapted(file.save(tmp_path), target, 8)
    for path in (file.save(tmp_path), target):
        with pytest.raises(RuntimeError):
            results(path.read_bytes(), file.values)


def test_an_unrolled_loop_joins_its_results_once(tmp_path):
    target = tmp_path / "adapted.nnm"
    report = cli_json("adapt", returned_sequence(9).save(tmp_path), target, "--feature-level", 3)
    assert "as_steps" in [change["rule"] for change in report["changes"]]
    types = [operation.type for operation in nncli.load(target).main.operations]
    assert (types.count("TANH"), types.count("CONCATENATION")) == (9, 1)


def test_a_long_loop_stays_but_no_longer_fails_the_delegate(tmp_path):
    file, target = returned_sequence(300), tmp_path / "adapted.tflite"
    assert delegated(file.save(tmp_path), 8).prediction.failure
    assert "WHILE" in adapted(file.save(tmp_path), target, 8)[0].place
    view = delegated(target, 8)
    assert view.taken and not view.prediction.troubles()
    expected = results(file.to_bytes(), file.values)
    assert_agree(results(target.read_bytes(), file.values), expected)


def adapt_command(file, folder, *options):
    return "adapt", file.save(folder), folder / "adapted.tflite", "--feature-level", 8, *options


def test_an_unrolled_loop_is_not_said_to_do_more_work(tmp_path):
    shown = cli(*adapt_command(returned_sequence(9), tmp_path, *CLIENT))
    assert "a loop as its steps" in shown.stdout and not shown.stderr


@pytest.mark.parametrize("client", [CLIENT, ()])
def test_adapt_warns_exactly_where_it_drops_a_dynamic_range_layer(client, tmp_path):
    file = dynamic_range_dense()
    warned = words(cli(*adapt_command(file, tmp_path, *client)).stderr)
    (before,), (after,) = (
        results(content, file.values)
        for content in (file.to_bytes(), (tmp_path / "adapted.tflite").read_bytes())
    )
    is_changed = not np.array_equal(before, after)
    assert warned.count("change toward the float model's") == is_changed == bool(client)


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [("dilated Conv1D", True), ("GroupNormalization", False), ("an int8 first state", False)],
)
def test_the_report_shows_whether_a_batch_of_any_size_is_kept(name, is_kept, tmp_path):
    command = adapt_command(LAYERS[name], tmp_path, *CLIENT)
    shown, changes = words(cli(*command).stdout), cli_json(*command)["interface_changes"]
    (written,) = nncli.load(tmp_path / "adapted.tflite").inputs.values()
    assert bool(written.dynamic_axes) == ("outputs are unchanged" in shown) == is_kept
    if not is_kept:
        assert re.search(r"was \w+ \[\?,.* now \w+ \[1,", shown)
        assert (changes[0]["dynamic_axes_before"], changes[0]["dynamic_axes_after"]) == ([0], [])
