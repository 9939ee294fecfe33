"""Runs a TFLite model in LiteRT, and saves every tensor for `nncli compare --against`.

    python capture_tflite.py MODEL.tflite CAPTURE.npz [INPUT.npy ...]

Give one .npy file for each input, in the model's order, or none for random values. The script
needs only NumPy and ai-edge-litert, so it can run on the machine whose results are in question.
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import Model


def capture(model: Path, files: list[str]) -> dict[str, np.ndarray]:
    # Turn delegates off, as they hide the tensors inside their partitions. Preserve all tensors,
    # or LiteRT would overwrite them to save memory.
    interpreter = Interpreter(
        str(model),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    inputs = interpreter.get_input_details()
    arrays = [np.load(file) for file in files] or [random_input(each) for each in inputs]
    for details, array in zip(inputs, arrays, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()

    graph = Model.GetRootAs(model.read_bytes()).Subgraphs(0)
    operators = map(graph.Operators, range(graph.OperatorsLength()))
    results = [int(index) for operator in operators for index in operator.OutputsAsNumpy()]
    return {
        graph.Tensors(index).Name().decode(): interpreter.get_tensor(index)
        for index in [each["index"] for each in inputs] + results
    }


def random_input(details: dict) -> np.ndarray:
    generator, dtype = np.random.default_rng(details["index"]), details["dtype"]
    if dtype in (np.int8, np.uint8):
        return generator.integers(0, 256, details["shape"]).astype(dtype)
    return generator.random(details["shape"]).astype(dtype)


if __name__ == "__main__":
    if len(sys.argv) < 3 or not sys.argv[2].endswith(".npz"):
        sys.exit(__doc__)
    tensors = capture(Path(sys.argv[1]), sys.argv[3:])
    np.savez(sys.argv[2], **tensors)
    print(f"Saved {len(tensors)} tensors to {sys.argv[2]}")
