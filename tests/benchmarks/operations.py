"""Each operation that the compiler takes, against the faster of XNNPACK and ONNX Runtime.

python -m tests.benchmarks.operations [PATTERN]... [--size SIZE] [--threads N] [--seconds S]

A pattern is a regular expression, which selects rows by name, such as "TRANSPOSE .*int8". LiteRT
runs its own kernel where XNNPACK has none. ONNX Runtime gets images as NCHW, its own layout, and a
quantized operation between DequantizeLinear and QuantizeLinear, which it fuses where it can.
"""

import argparse
import re
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import tests  # noqa: F401  # isort: skip  (first, as it limits NumPy's threads)

import numpy as np
import onnx
from onnx import helper, numpy_helper

import nncli
from nncli.graph import Builder
from nncli.model import OperandType, constant, tensor
from nncli.ops import extra
from tests import graphs
from tests.benchmarks.operation_cases import CASES, SIZES
from tests.benchmarks.peers import PEERS, against_peers, print_by_ratio

TYPES = {
    "float": tensor(OperandType.TENSOR_FLOAT32),
    "half": tensor(OperandType.TENSOR_FLOAT16),
    "int8": tensor(OperandType.TENSOR_QUANT8_ASYMM_SIGNED, scale=0.03),
    "uint8": tensor(OperandType.TENSOR_QUANT8_ASYMM, scale=2**-7, zero_point=128),
    "symmetric": tensor(OperandType.TENSOR_QUANT8_SYMM, scale=2**-10),
    "cell": tensor(OperandType.TENSOR_QUANT16_SYMM, scale=2**-11),
    "bool": tensor(OperandType.TENSOR_BOOL8),
    "index": tensor(OperandType.TENSOR_INT32),
    "long": tensor(OperandType.TENSOR_INT32),  # ONNX gets it as int64
}
CONSTANT_KINDS = {"const", "bias", "symmetric", "anchors", "zeros"}
FILTER_ORDERS = {"DEPTHWISE_CONV_2D": (3, 0, 1, 2), "TRANSPOSE_CONV_2D": (3, 0, 1, 2)}
TO_NCHW = (0, 3, 1, 2)
SHORTEST_JUDGED_SECONDS = 1e-4


class Tensor:
    """Seeded values for a tensor that is written as `[name=][kind ...] shape`."""

    def __init__(self, text, type, n, rng):
        self.name, _, text = text.rpartition("=")
        *kinds, extents = text.split()
        shape = [int(e[:-1] or 1) * n if e.endswith("n") else int(e) for e in extents.split(",")]
        self.is_constant = not CONSTANT_KINDS.isdisjoint(kinds)
        like = TYPES[next((kind for kind in kinds if kind in TYPES), type)]
        if "bias" in kinds and like.scale:
            like = tensor(OperandType.TENSOR_INT32, scale=like.scale**2)
        real = _real_values(kinds, shape, n, rng)
        if like.scale:
            limits = np.iinfo(like.type.dtype)
            real = np.clip(np.round(real / like.scale) + like.zero_point, limits.min, limits.max)
        self.array = real.astype(np.int64 if "long" in kinds else like.type.dtype)
        self.like = like

    def added_to(self, builder, name):
        details = {"scale": self.like.scale, "zero_point": self.like.zero_point}
        if self.is_constant:
            return constant(self.array, self.like.type, **details)
        return builder.input(name, self.like.type, self.array.shape, **details)


def _real_values(kinds, shape, n, rng):
    uniform = rng.random(shape, np.float32)
    match kinds[-1:]:
        case ["positive" | "anchors"]:
            return uniform + 0.5
        case ["sparse"]:  # a detector's scores: about one in 2,000 is not small
            return np.where(rng.random(shape) < 5e-4, uniform / 2 + 0.5, uniform / 10)
        case ["boxes"]:
            return np.concatenate([uniform[..., :2], uniform[..., :2] + uniform[..., 2:] / 4], -1)
        case ["bool"]:
            return uniform < 0.5
        case ["index" | "long"]:
            return uniform * (n - 1)
        case ["zeros"]:
            return uniform * 0
        case ["const" | "symmetric"]:
            return (uniform - 0.5) / 4
    return (uniform - 0.5) * 7


def built(case, tensors, type, n):
    builder = Builder()
    arguments = {key: each(n) if callable(each) else each for key, each in case.arguments.items()}
    out, outputs = arguments.pop("out", None), arguments.pop("outputs", 1)
    if isinstance(out, str) or isinstance(outputs, list):
        outputs = [replace(TYPES[name]) for name in ([out] if out else outputs)]
    elif out and type == "int8":
        outputs = [replace(TYPES[type], scale=out[0], zero_point=out[1])]
    refs = [(each.name, each.added_to(builder, f"x{at}")) for at, each in enumerate(tensors)]
    unnamed = [ref for name, ref in refs if not name]
    arguments |= {name: ref for name, ref in refs if name}
    code = case.operation
    if code != "DETECTION_POSTPROCESSING":  # which is a standard operation too
        code = getattr(extra, code, code)
    return builder.model(*builder.add_many(code, *unnamed, outputs=outputs, **arguments))


def save_onnx(case, tensors, results, path):
    """Writes the case's node, and returns its inputs. `results` describe its outputs."""
    nodes, initializers, inputs = [], [], {}

    def add_constant(array):
        initializers.append(numpy_helper.from_array(array, f"c{len(initializers)}"))
        return initializers[-1].name

    def convert(type, source, target, like):
        zero_point = np.array(like.zero_point, like.type.dtype)
        parameters = map(add_constant, (np.float32(like.scale), zero_point))
        nodes.append(helper.make_node(type, [source, *parameters], [target]))
        return target

    names, layout = [], (case.arguments or {}).get("nchw")
    for at, each in enumerate(tensors):
        array = each.array
        if array.ndim == 4 and (layout is False or (layout and at)):
            order = FILTER_ORDERS.get(case.operation, TO_NCHW) if at else TO_NCHW
            array = np.ascontiguousarray(array.transpose(order))
        name = add_constant(array) if each.is_constant else f"x{at}"
        if not each.is_constant:
            inputs[name] = array
        if each.like.scale:
            name = convert("DequantizeLinear", name, f"real{at}", each.like)
        names.append(name)
    for value in case.node.constants:
        array = np.array(value, np.float32 if np.array(value).dtype.kind == "f" else None)
        names.append("" if value is None else add_constant(array))
    outputs = [f"y{at}" for at in range(len(results))]
    nodes.append(helper.make_node(case.node.type, names, outputs, **case.node.attributes))
    outputs = [
        convert("QuantizeLinear", name, f"stored_{name}", like) if like.scale else name
        for name, like in zip(outputs, results, strict=True)
    ]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    ends = map(helper.make_empty_tensor_value_info, outputs)
    graph = helper.make_graph(nodes, case.operation, ports, list(ends), initializers)
    opsets = [helper.make_opsetid("", 21)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return list(inputs.values())


def prepared(case, type, n, folder):
    """The model, its inputs, and the inputs of its ONNX file if it has one."""
    rng, path = np.random.default_rng(0), folder / "case.onnx"
    tensors = [Tensor(text, type, n, rng) for text in case.tensors]
    inputs = [each.array for each in tensors if not each.is_constant]
    if case.arguments is None:
        files = {path: save_onnx(case, tensors, [TYPES["float"]], path)}
        return nncli.load(path), inputs, files
    model = built(case, tensors, type, n)
    results = model.main.select(model.main.outputs)
    return model, inputs, {path: save_onnx(case, tensors, results, path)} if case.node else {}


def branch(n, _):
    halves = graphs.chain("ADD").main, graphs.chain("MUL").main
    return graphs.branch(*halves), [np.array([True]), np.ones(2, np.float32)], {}


def loop(n, _):
    return graphs.fibonacci_loop(), [np.int32([n])], {}


def rows():
    """For each row's name: a function from `n` and a folder to what `prepared` gives."""
    found = {"IF float": branch, "WHILE float": loop}
    for case in CASES:
        for type in case.types:
            name = " ".join(filter(None, [case.operation, case.variant, type]))
            found[name] = lambda n, folder, case=case, type=type: prepared(case, type, n, folder)
    return found


def runnable(model, inputs, files, folder):
    """The files, with a TFLite one, that their peers run; and why the others do not."""
    working, reasons = {}, []
    for path, own in {**files, folder / "case.tflite": inputs}.items():
        peer, start = PEERS[path.suffix]
        try:
            if path.suffix == ".tflite":
                nncli.save(model, path)
            start(path, own, 1)()
            working[path] = own
        except Exception as error:  # each peer has its own kinds
            reasons.append(f"{peer}: {str(error).splitlines()[0]}")
    return working, reasons


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--size", choices=SIZES, action="append")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each row")
    options = parser.parse_args()
    warnings.simplefilter("ignore", nncli.NnapiWarning)  # that LiteRT computes some otherwise
    chosen = {k: v for k, v in rows().items() if any(re.search(p, k) for p in options.patterns)}
    if not chosen:
        parser.error("no row matches")
    timings, notes = [], []
    for size in options.size or SIZES:
        for name, prepare in chosen.items():
            with tempfile.TemporaryDirectory() as folder:
                model, inputs, files = prepare(SIZES[size], Path(folder))
                files, reasons = runnable(model, inputs, files, Path(folder))
                lack = "only one peer has it" if files else "neither peer has it"
                notes += (f"{size} {name}: {lack}: {reason}" for reason in reasons)
                if files:
                    compiled = nncli.compile(model, ["cpu-jit"], threads=options.threads)
                    timing = against_peers(
                        compiled, inputs, files, options.threads, options.seconds
                    )
                    timings.append((size, name, timing))
    if timings:
        print_by_ratio(timings)
    print(*notes, sep="\n")
    judged = [each.ratio for *_, each in timings if each.seconds > SHORTEST_JUDGED_SECONDS]
    print(
        f"Of the {len(judged)} that take over 0.1 ms, {sum(r > 1.1 for r in judged)} are above 1.1"
    )


if __name__ == "__main__":
    main()
