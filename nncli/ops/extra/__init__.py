"""nncli's own extension: operations that models commonly need, and NNAPI lacks.

They are declared like the standard ones, and every catalog knows them. This module holds only
their codes; the declarations are imported when a model first uses one. The codes are in files,
so none may change.
"""

from nncli.model import EXTRA_EXTENSION, ExtensionCode

FAIL = ExtensionCode(EXTRA_EXTENSION, 0)
ERF = ExtensionCode(EXTRA_EXTENSION, 1)
GELU = ExtensionCode(EXTRA_EXTENSION, 2)
CAST_INT64 = ExtensionCode(EXTRA_EXTENSION, 3)
GATHER_ND = ExtensionCode(EXTRA_EXTENSION, 4)
SELECT_V2 = ExtensionCode(EXTRA_EXTENSION, 5)
QUANTIZED_SEQUENCE_LSTM = ExtensionCode(EXTRA_EXTENSION, 11)
DETECTION_POSTPROCESSING = ExtensionCode(EXTRA_EXTENSION, 12)

# Each of these is the standard operation of its name, for more types and for any rank.
WIDENED = {
    "RESHAPE": ExtensionCode(EXTRA_EXTENSION, 6),
    "EXPAND_DIMS": ExtensionCode(EXTRA_EXTENSION, 7),
    "TRANSPOSE": ExtensionCode(EXTRA_EXTENSION, 8),
    "CONCATENATION": ExtensionCode(EXTRA_EXTENSION, 9),
    "TILE": ExtensionCode(EXTRA_EXTENSION, 10),
    "GATHER": ExtensionCode(EXTRA_EXTENSION, 13),
    "SLICE": ExtensionCode(EXTRA_EXTENSION, 14),
}
