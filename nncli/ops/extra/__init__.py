"""nncli's own extension: operations that models commonly need, and NNAPI lacks.

They are declared like the standard ones, and the catalog finds every module here when a model first
uses one. This module holds only their codes, which are in files, so none may change.
"""

from nncli.model import EXTRA_EXTENSION, ExtensionCode


def _code(number: int) -> ExtensionCode:
    return ExtensionCode(EXTRA_EXTENSION, number)


FAIL = _code(0)
ERF = _code(1)
GELU = _code(2)
CAST_INT64 = _code(3)
GATHER_ND = _code(4)
SELECT_V2 = _code(5)
QUANTIZED_SEQUENCE_LSTM = _code(11)
DETECTION_POSTPROCESSING = _code(12)
SHAPE = _code(15)
RANGE = _code(16)
BROADCAST = _code(17)
COS = _code(18)
ROUND = _code(19)
SIGN = _code(20)
ATAN2 = _code(21)
FLOOR_MOD = _code(22)
CUMSUM = _code(23)
SCATTER_ND = _code(24)
NONZERO = _code(25)
RANDOM_UNIFORM = _code(26)
SEQUENCE_GRU = _code(40)
NON_MAX_SUPPRESSION = _code(41)
DEQUANTIZE_BLOCKS = _code(42)
FAKE_QUANTIZE = _code(43)

# Each of these is the standard operation of its name, for more types and for any rank.
WIDENED = {
    name: _code(number)
    for name, number in {
        "RESHAPE": 6, "EXPAND_DIMS": 7, "TRANSPOSE": 8, "CONCATENATION": 9, "TILE": 10,
        "GATHER": 13, "SLICE": 14,
        # From here on, the code is 100 more than NNAPI's.
        "ADD": 100, "DEQUANTIZE": 106, "FLOOR": 108, "L2_NORMALIZATION": 111, "LOGISTIC": 114,
        "MUL": 118, "RELU": 119, "RELU1": 120, "RELU6": 121, "RESIZE_BILINEAR": 123,
        "SOFTMAX": 125, "TANH": 128, "DIV": 130, "MEAN": 131, "PAD": 132, "SQUEEZE": 134,
        "STRIDED_SLICE": 135, "SUB": 136, "ABS": 138, "CAST": 145, "EQUAL": 148, "GREATER": 153,
        "GREATER_EQUAL": 154, "LESS": 158, "LESS_EQUAL": 159, "MAXIMUM": 165, "MINIMUM": 166,
        "NEG": 167, "NOT_EQUAL": 168, "PAD_V2": 169, "REDUCE_ALL": 175, "REDUCE_ANY": 176,
        "REDUCE_MAX": 177, "REDUCE_MIN": 178, "REDUCE_PROD": 179, "REDUCE_SUM": 180,
        "SPLIT": 187, "RESIZE_NEAREST_NEIGHBOR": 194, "BATCH_MATMUL": 202, "PACK": 203,
        "MIRROR_PAD": 204, "REVERSE": 205,
    }.items()
}  # fmt: skip
