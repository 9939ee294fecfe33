"""Recurrent layers, variables, branches, loops and detection."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from flatbuffers import flexbuffers

import nncli
from nncli import limits
from nncli.errors import BadData, NnapiWarning
from tests.compiler.c_programs import X86, run_libraries
from tests.tflite_files import (
    RANDOM,
    File,
    assert_agree,
    check_file,
    const,
    fed,
    floats,
    invoked,
    litert_outputs,
    one_operator,
    options,
    our_outputs,
    out,
    reasons,
    schema,
    stored,
    variable,
)

TANH = {"fusedActivationFunction": 4}
BATCH, STEPS, INPUTS, UNITS = 2, 3, 4, 5


def lstm_weights(outputs=UNITS):
    matrices = [floats(UNITS, n) for n in (INPUTS, outputs) for _ in range(4)]
    projection = [None, None] if outputs == UNITS else [floats(outputs, UNITS), floats(outputs)]
    return [*matrices, *(floats(UNITS) for _ in range(7)), *projection]


def states(*widths):
    return [variable((BATCH, width)) for width in widths]


def rnn_cell():
    return [floats(UNITS, INPUTS), floats(UNITS, UNITS), floats(UNITS), *states(UNITS)]


def int8_lstm(builtin, x_shape, table, normalized):
    def weights(columns):
        return [const(stored(UNITS, columns), None, 0.006) for _ in range(4)]

    x = fed(stored(*x_shape), None, 0.01, 4)
    bias_scale = 2**-24 if normalized else 0.01 * 0.006
    biases = [const(stored(UNITS), "int32", bias_scale) for _ in range(4)]
    state = [variable((BATCH, UNITS), "int8", 2**-7), variable((BATCH, UNITS), "int16", 2**-11)]
    norms = [const(stored(UNITS, dtype="int16"), None, 2**-14) for _ in range(4)]
    inputs = [x, *weights(INPUTS), *weights(UNITS), *[None] * 3, *biases, None, None, *state]
    inputs += norms if normalized else [None] * 4
    file = one_operator(builtin, inputs, out("int8", 2**-7), options(table, **TANH))
    between = [*(out("int16", 2**-12) for _ in range(4)), out("int8", 2**-7)]
    file.main.table.operators[0].intermediates = list(map(file.main.index, between))
    return file


def basic_lstm(quantized):
    settings = options("LSTM", kernelType=1, **TANH)
    if not quantized:
        output, cell = states(UNITS, UNITS)
        inputs = [STEP, output, floats(4 * UNITS, INPUTS + UNITS), floats(4 * UNITS), cell]
        outputs = [out() for _ in range(4)]
    else:
        unit, cell = ("uint8", 1 / 128, 128), ("int16", 2**-11)
        inputs = [
            fed(stored(BATCH, INPUTS, dtype="uint8"), *unit),
            fed(stored(BATCH, UNITS, dtype="uint8"), *unit),
            const(stored(4 * UNITS, INPUTS + UNITS, dtype="uint8"), None, 2**-7, 120),
            const(stored(4 * UNITS), "int32", 2**-14),
            fed(stored(BATCH, UNITS), *cell),
        ]
        outputs = [out(*unit), out(*cell), out(*unit), out("int16", 2**-12)]
    file = one_operator("LSTM", inputs, outputs, settings)
    file.main.gives(*outputs[:2])
    return file


STEP, SEQUENCE = fed(floats(BATCH, INPUTS)), fed(floats(BATCH, STEPS, INPUTS))
TIME_MAJOR = fed(floats(STEPS, BATCH, INPUTS))
LAYERS = {
    "RNN": one_operator("RNN", [STEP, *rnn_cell()], None, options("RNN", **TANH)),
    "sequence RNN": one_operator(
        "UNIDIRECTIONAL_SEQUENCE_RNN", [SEQUENCE, *rnn_cell()], None, options("SequenceRNN", **TANH)
    ),
    "bidirectional RNN": one_operator(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [SEQUENCE, *rnn_cell(), *rnn_cell(), None, None, None],
        [out(), out()],
        options("BidirectionalSequenceRNN", **TANH),
    ),
    "SVDF": one_operator(
        "SVDF",
        [STEP, floats(6, INPUTS), floats(6, 4), floats(3), *states(24)],
        None,
        options("SVDF", rank=2),
    ),
    "LSTM": one_operator(
        "LSTM",
        [STEP, *lstm_weights(3), *states(3, UNITS), *(floats(UNITS) for _ in range(4))],
        None,
        options("LSTM", cellClip=0.9, projClip=1.5, **TANH),
    ),
    "sequence LSTM": one_operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [SEQUENCE, *lstm_weights(), *states(UNITS, UNITS)],
        None,
        options("UnidirectionalSequenceLSTM", **TANH),
    ),
    "merged bidirectional LSTM": one_operator(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [TIME_MAJOR, *lstm_weights(), *lstm_weights(), *states(*[UNITS] * 4), *[None] * 9],
        None,
        options("BidirectionalSequenceLSTM", mergeOutputs=True, **TANH),
    ),
    "basic LSTM": basic_lstm(quantized=False),
    "int8 LSTM": int8_lstm("LSTM", (BATCH, INPUTS), "LSTM", normalized=True),
    "int8 sequence LSTM": int8_lstm(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", SEQUENCE.shape, "UnidirectionalSequenceLSTM", False
    ),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    file = LAYERS[request.param]
    file.settle_shapes()
    return file


def test_a_layer_starts_every_run_from_zero_state(layer, tmp_path):
    model = check_file(layer, tmp_path, steps=1)
    is_carried = layer is LAYERS["int8 sequence LSTM"]
    assert reasons(model) == ["NNAPI has no int8 UNIDIRECTIONAL_SEQUENCE_LSTM"] * is_carried
    compiled = nncli.compile(model, ["litert-cpu"])
    first, second = (list(compiled.run(layer.values).values()) for _ in range(2))
    np.testing.assert_equal(first, second)


def assert_state_carries_over(file, folder, start=None):
    """Fed back twice, the exposed state gives what LiteRT gives on its third call."""
    model = nncli.load(file.save(folder), expose_state=True)
    given, results = len(file.values), len(file.main.table.outputs)
    names = model.main.input_names[given:]
    assert names
    assert model.main.output_names[results:] == tuple(f"{name}:next" for name in names)
    inputs = model.main.select(model.main.inputs[given:])
    state = start or [np.zeros(operand.dims, operand.type.dtype) for operand in inputs]
    for _ in range(3):
        outputs = our_outputs(model, file.values + state)
        state = outputs[results:]
    assert_agree(outputs[:results], third_call(file), steps=1)


def third_call(file):
    interpreter = invoked(file.to_bytes(), file.values)
    for _ in range(2):
        for detail, value in zip(interpreter.get_input_details(), file.values, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
    return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]


def test_exposed_state_carries_over(layer, tmp_path):
    assert_state_carries_over(layer, tmp_path)


def test_basic_quantized_lstm(tmp_path):
    file = basic_lstm(quantized=True)
    model = check_file(file, tmp_path, steps=1)
    assert [operation.type for operation in model.main.operations] == ["QUANTIZED_16BIT_LSTM"]


def running_sum(initialized=True):
    def handle(subgraph):
        resource = out(type=schema.TensorType.RESOURCE)
        return subgraph.add("VAR_HANDLE", [], resource, options("VarHandle", sharedName="total"))

    file = File()
    main, start = file.main, file.subgraph()
    start.add("ASSIGN_VARIABLE", [handle(start), [10.0, 0]], [])
    if initialized:
        main.add("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=start.number))
    total = handle(main)
    before = main.add("READ_VARIABLE", [total], out(shape=[2]))
    after = main.add("ADD", [before, fed([1.0, 2])], out(shape=[2]), options("Add"))
    main.add("ASSIGN_VARIABLE", [total, after], [])
    main.gives(main.add("READ_VARIABLE", [total], out(shape=[2])))
    return file


def test_resource_variables(tmp_path):
    assert reasons(check_file(running_sum(), tmp_path)) == []
    assert_state_carries_over(running_sum(), tmp_path, [np.float32([10, 0])])
    with pytest.raises(BadData, match='"total" is read before it has a value'):
        nncli.load(running_sum(initialized=False).save(tmp_path))


def converted(file, folder, ending=".nnm", **options):
    with pytest.warns(NnapiWarning, match="state starts afresh"):
        nncli.save(nncli.load(file.save(folder)), folder / f"model{ending}")
    return nncli.load(folder / f"model{ending}", **options)


def assert_streams(file, model):
    compiled = nncli.compile(model, ["nnapi-reference"])
    stream, other = compiled.stream(), compiled.stream()
    first = compiled.run(file.values)
    for _ in range(2):
        np.testing.assert_equal(stream.run(file.values), first)
        stream.run(file.values)
        other.run(file.values)
        assert_agree(list(stream.run(file.values).values()), third_call(file), steps=1)
        np.testing.assert_equal(compiled.run(file.values), first)
        stream.reset()


def test_a_stream_keeps_the_state(layer, tmp_path):
    assert_streams(layer, nncli.load(layer.save(tmp_path)))
    assert_streams(layer, converted(layer, tmp_path))


@pytest.mark.parametrize("ending", [".nnm", ".json"])
def test_a_stream_starts_from_a_variables_first_value(ending, tmp_path):
    assert_streams(running_sum(), converted(running_sum(), tmp_path, ending, relaxed=True))


def test_a_library_keeps_the_state(tmp_path):
    files = [running_sum(), *(LAYERS[name] for name in ("SVDF", "LSTM", "int8 sequence LSTM"))]
    for file in files[1:]:
        file.settle_shapes()
    work = [(converted(file, tmp_path), file.values) for file in files]
    work.append((nncli.load(files[0].save(tmp_path)), files[0].values))
    results = run_libraries(work, X86.require(), "portable", tmp_path)
    for file, (code, outputs) in zip([*files, files[0]], results, strict=True):
        assert code == 0
        assert_agree(outputs, third_call(file), steps=1)


def test_a_file_with_state_holds_its_weights_once(tmp_path):
    weights = floats(64, 64), floats(64, 64), floats(64)
    inputs = [fed(floats(1, 64)), *weights, variable((1, 64))]
    file = one_operator("RNN", inputs, out(shape=[1, 64]), options("RNN", **TANH))
    assert_streams(file, converted(file, tmp_path))
    assert (tmp_path / "model.nnm").stat().st_size < 1.2 * sum(each.nbytes for each in weights)


def test_a_rewritten_model_runs_but_is_refused_as_a_stream(tmp_path):
    model = nncli.load(running_sum().save(tmp_path))
    main = model.main
    operands = [
        o.holding(o.value() * 2) if o.shape == (2,) and o.data else o for o in main.operands
    ]
    changed = replace(model, main=replace(main, operands=tuple(operands)))
    compiled = nncli.compile(changed, ["nnapi-reference"])
    np.testing.assert_equal(list(compiled.run([[1, 2]]).values()), [[21, 2]])
    with pytest.raises(nncli.NnapiError, match="rewritten after its import"):
        compiled.stream()


@pytest.mark.parametrize("condition", [True, False])
def test_if(condition, tmp_path):
    file = File()
    then, otherwise = file.subgraph(), file.subgraph()
    then.gives(then.add("COS", then.takes(out(shape=[3])), out(shape=[3])))
    otherwise.gives(*otherwise.takes(out(shape=[3])))
    settings = options("If", thenSubgraphIndex=then.number, elseSubgraphIndex=otherwise.number)
    file.main.gives(file.main.add("IF", [fed(condition), fed(floats(3))], out(shape=[3]), settings))
    model = check_file(file, tmp_path)
    assert [operation.type for operation in model.main.operations] == ["IF"]


def loop(grows):
    """Its values are a step that never changes, a counter, and a sum or a growing list."""

    def values():
        return out(shape=[2]), out("int32"), out(shape=[2], shapeSignature=[-1 if grows else 2])

    file = File()
    cond, body = file.subgraph(), file.subgraph()
    cond.gives(cond.add("LESS", [cond.takes(*values())[1], 3], out("bool")))
    step, counter, total = body.takes(*values())
    builtin, table = ("CONCATENATION", "Concatenation") if grows else ("ADD", "Add")
    total = body.add(builtin, [total, step], values()[2], options(table))
    body.gives(step, body.add("ADD", [counter, 1], out("int32"), options("Add")), total)
    settings = options("While", condSubgraphIndex=cond.number, bodySubgraphIndex=body.number)
    inputs = [fed(floats(2)), 0, fed(floats(2))]
    file.main.gives(*file.main.add("WHILE", inputs, list(values()), settings))
    return file


@pytest.mark.parametrize("grows", [False, True])
def test_while(grows, tmp_path):
    model = check_file(loop(grows), tmp_path)
    assert reasons(model) == []
    _, body = model.main.branches(model.main.operations[0])
    assert (len(body.inputs), len(body.outputs)) == (3, 2)


def call(caller, callee, x):
    table = schema.StableHLOCompositeOptionsT("test.square", callee.number, [])
    kind = schema.BuiltinOptions2.StableHLOCompositeOptions
    return caller.add(
        "STABLEHLO_COMPOSITE", [x], out(shape=[3]), builtinOptions2=table, builtinOptions2Type=kind
    )


def test_a_composite_is_replaced_by_its_decomposition(tmp_path):
    file = File()
    square = file.subgraph()
    square.gives(square.add("SQUARE", square.takes(out(shape=[3])), out(shape=[3])))
    file.main.gives(call(file.main, square, call(file.main, square, fed(floats(3)))))
    assert [o.type for o in check_file(file, tmp_path).main.operations] == ["MUL", "MUL"]


@pytest.mark.parametrize(("depth", "message"), [(0, "calls itself"), (1000, "nest more than 64")])
def test_endless_or_deep_calls_are_refused(depth, message, tmp_path):
    file = File()
    subgraphs = [file.main, *(file.subgraph() for _ in range(depth))]
    for caller, callee in zip(subgraphs, [*subgraphs[1:], file.main], strict=True):
        caller.gives(call(caller, callee, *caller.takes(out(shape=[3]))))
    with pytest.raises(BadData, match=message):
        nncli.load(file.save(tmp_path))


def nested_branches(depth):
    """Both branches of each level are the same subgraph, so there are 2^depth paths."""
    file = File()
    levels = [file.main, *(file.subgraph() for _ in range(depth))]
    for outer, inner in pairwise(levels):
        flag, x = outer.takes(fed([True]), fed([1.0]))
        settings = options("If", thenSubgraphIndex=inner.number, elseSubgraphIndex=inner.number)
        outer.gives(outer.add("IF", [flag, flag, x], out(shape=[1]), settings))
    last = levels[-1]
    last.gives(last.add("NEG", last.takes(fed([True]), fed([1.0]))[1:], out(shape=[1])))
    return file


def test_branches_nest_up_to_the_limit(tmp_path):
    file = nested_branches(limits.NESTING)
    model = nncli.load(file.save(tmp_path), strict=True)
    nncli.save(model, tmp_path / "again.tflite")
    assert our_outputs(nncli.load(tmp_path / "again.tflite"), file.values) == [-1]
    with pytest.raises(BadData, match="nest more than 64"):
        nncli.load(nested_branches(1000).save(tmp_path))


def detector(regular, background, quantized, classes_per_box=1, **changes):
    settings = {
        "y_scale": 10.0,
        "x_scale": 10.0,
        "h_scale": 5.0,
        "w_scale": 5.0,
        "nms_score_threshold": 0.25,
        "nms_iou_threshold": 0.4,
        "use_regular_nms": regular,
        "max_detections": 5,
        "max_classes_per_detection": classes_per_box,
        "num_classes": 3,
        **changes,
    }
    anchors = np.hstack([RANDOM.random((40, 2)), np.full((40, 2), 0.4)])
    scores = RANDOM.permutation(256)[: 40 * (3 + background)].reshape(1, 40, -1)
    if quantized:
        deltas = fed(stored(1, 40, 4, dtype="uint8"), None, 0.01, 128)
        inputs = [deltas, fed(scores, "uint8", 1 / 256), const(anchors * 255, "uint8", 1 / 255)]
    else:
        inputs = [fed(floats(1, 40, 4)), fed(scores / 256), anchors]
    return one_operator(
        "TFLite_Detection_PostProcess",
        inputs,
        [out() for _ in range(4)],
        customOptions=list(flexbuffers.Dumps(settings)),
    )


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize(("background", "quantized"), [(True, True), (False, False)])
def test_detection(regular, background, quantized, tmp_path):
    file = detector(regular, background, quantized)
    assert litert_outputs(file.to_bytes(), file.values)[3].tolist() == [5]
    assert reasons(check_file(file, tmp_path)) == []
    assert reasons(nncli.load(tmp_path / "again.tflite")) == []


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("threshold", [0.0, -0.2])
def test_detection_keeps_scores_down_to_any_threshold(regular, threshold, tmp_path):
    changes = {"nms_score_threshold": threshold, "nms_iou_threshold": 0.95, "max_detections": 120}
    file = detector(regular, False, False, **changes)
    scores = file.values[1]
    scores -= np.median(scores.max(axis=2)) + 2**-10  # so that none ties with the 0 below
    scores[0, 0] = [0, -2, -3]
    model = nncli.load(file.save(tmp_path))
    nncli.save(model, tmp_path / "again.tflite")

    def detections(outputs):  # LiteRT leaves the slots beyond the count unwritten
        *tables, (count,) = outputs
        return [table[0, : int(count)] for table in tables]

    expected = detections(litert_outputs(file.to_bytes(), file.values))
    assert threshold <= expected[2].min() <= threshold / 2
    assert_agree(detections(our_outputs(model, file.values)), expected)
    written = (tmp_path / "again.tflite").read_bytes()
    assert_agree(detections(litert_outputs(written, file.values)), expected)
    for each in (model, nncli.load(tmp_path / "again.tflite")):
        assert all(operation.is_declared for operation in each.main.operations)
        assert "nms_score_threshold" in reasons(each)[0]


def test_detection_of_several_classes_for_a_box_is_left_to_litert(tmp_path):
    (reason,) = reasons(check_file(detector(False, True, False, classes_per_box=2), tmp_path))
    assert "max_classes_per_detection is 2" in reason
