"""NNAPI's C interface as data. `capi/` serves it, and `remote/` calls it."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from nncli.devices.driver import DeviceType, Preference
from nncli.model import FeatureLevel

PREFIX = "ANeuralNetworks"
NANOSECONDS = 10**9  # in a second
TYPE_CODES = {DeviceType.OTHER: 1, DeviceType.CPU: 2, DeviceType.GPU: 3, DeviceType.ACCELERATOR: 4}
PREFERENCES = (Preference.LOW_POWER, Preference.FAST_SINGLE_ANSWER, Preference.SUSTAINED_SPEED)


def level_code(level: int) -> int:
    """The code by which the C interface names a level. Levels 1 to 5 use Android's API levels."""
    return 26 + level if level <= 5 else 1_000_000 + level


def level_of_code(code: int) -> FeatureLevel:
    """The highest level that a code includes."""
    return max((each for each in FeatureLevel if level_code(each) <= code), default=FeatureLevel(1))


class Structure:
    """A structure, as C declares it and as a 64-bit machine stores it."""

    _FORMATS = (("*", "Q"), ("uint32_t", "I"), ("int32_t", "i"), ("float", "f"))

    def __init__(self, name: str, *fields: str) -> None:
        self.name = name
        self.declaration = f"typedef struct {{ {'; '.join(fields)}; }} {name};\n"
        formats = [next(f for word, f in self._FORMATS if word in field) for field in fields]
        self.layout = struct.Struct("<" + "".join(formats))  # neither of ours has padding
        self.pointer_offset = struct.calcsize("<" + "".join(formats[: formats.index("Q")]))


OPERAND_DESCRIPTION = Structure(
    "OperandDescription",
    "int32_t code",
    "uint32_t rank",
    "const uint32_t *extents",
    "float scale",
    "int32_t zero_point",
)
CHANNEL_SCALES = Structure(
    "ChannelScales", "uint32_t axis", "uint32_t count", "const float *scales"
)


class CType(NamedTuple):
    spelling: str
    required: bool = False  # a pointer that must not be null
    on_failure: int | None = None  # what is written through the pointer if the call fails


BOOL, FLOAT, SIZE = CType("bool"), CType("float"), CType("size_t")
UINT16, INT32 = CType("uint16_t"), CType("int32_t")
UINT32, UINT64 = CType("uint32_t"), CType("uint64_t")
HANDLE = CType("uintptr_t")  # of a model, a device or any other object

BOOLS = CType("bool *", required=True)
BYTES = CType("void *", required=True)
HANDLES = CType("uintptr_t *", required=True)
OPERAND = CType(f"{OPERAND_DESCRIPTION.name} *", required=True)
SCALES = CType(f"{CHANNEL_SCALES.name} *", required=True)
STRING = CType("char *", required=True)
UINT32S = CType("uint32_t *", required=True)

OPTIONAL_BYTES, OPTIONAL_HANDLES, OPTIONAL_OPERAND, OPTIONAL_UINT32S = (
    CType(each.spelling) for each in (BYTES, HANDLES, OPERAND, UINT32S)
)

DURATION_OUT = CType("uint64_t *", required=True, on_failure=2**64 - 1)
FENCE_OUT = CType("int *", required=True, on_failure=-1)
INT32_OUT = CType("int32_t *", required=True)
INT64_OUT = CType("int64_t *", required=True)
NEW_HANDLE = CType("uintptr_t *", required=True, on_failure=0)
STRING_OUT = CType("char **", required=True)


class Signature(NamedTuple):
    since: int  # the feature level that introduced it
    parameters: Sequence[CType]
    result: str = "int"  # an `int` is a result code


# By their names after `PREFIX`.
SIGNATURES = {
    "Burst_create": Signature(3, [HANDLE, NEW_HANDLE]),
    "Burst_free": Signature(3, [HANDLE], result="void"),
    "Compilation_addExtensionAttribute": Signature(
        8, [HANDLE, STRING, UINT16, OPTIONAL_BYTES, SIZE]
    ),
    "Compilation_create": Signature(1, [HANDLE, NEW_HANDLE]),
    "Compilation_createForDevices": Signature(3, [HANDLE, HANDLES, UINT32, NEW_HANDLE]),
    "Compilation_finish": Signature(1, [HANDLE]),
    "Compilation_free": Signature(1, [HANDLE], result="void"),
    "Compilation_getPreferredMemoryAlignmentForInput": Signature(5, [HANDLE, UINT32, UINT32S]),
    "Compilation_getPreferredMemoryAlignmentForOutput": Signature(5, [HANDLE, UINT32, UINT32S]),
    "Compilation_getPreferredMemoryPaddingForInput": Signature(5, [HANDLE, UINT32, UINT32S]),
    "Compilation_getPreferredMemoryPaddingForOutput": Signature(5, [HANDLE, UINT32, UINT32S]),
    "Compilation_setCaching": Signature(3, [HANDLE, STRING, BYTES]),
    "Compilation_setPreference": Signature(1, [HANDLE, INT32]),
    "Compilation_setPriority": Signature(4, [HANDLE, INT32]),
    "Compilation_setTimeout": Signature(4, [HANDLE, UINT64]),
    "Device_getExtensionSupport": Signature(3, [HANDLE, STRING, BOOLS]),
    "Device_getFeatureLevel": Signature(3, [HANDLE, INT64_OUT]),
    "Device_getName": Signature(3, [HANDLE, STRING_OUT]),
    "Device_getType": Signature(3, [HANDLE, INT32_OUT]),
    "Device_getVersion": Signature(3, [HANDLE, STRING_OUT]),
    "Device_wait": Signature(4, [HANDLE]),
    "Event_createFromSyncFenceFd": Signature(4, [INT32, NEW_HANDLE]),
    "Event_free": Signature(1, [HANDLE], result="void"),
    "Event_getSyncFenceFd": Signature(4, [HANDLE, FENCE_OUT]),
    "Event_wait": Signature(1, [HANDLE]),
    "Execution_addExtensionAttribute": Signature(8, [HANDLE, STRING, UINT16, OPTIONAL_BYTES, SIZE]),
    "Execution_burstCompute": Signature(3, [HANDLE, HANDLE]),
    "Execution_compute": Signature(3, [HANDLE]),
    "Execution_create": Signature(1, [HANDLE, NEW_HANDLE]),
    "Execution_enableInputAndOutputPadding": Signature(5, [HANDLE, BOOL]),
    "Execution_free": Signature(1, [HANDLE], result="void"),
    "Execution_getDuration": Signature(3, [HANDLE, INT32, DURATION_OUT]),
    "Execution_getOutputOperandDimensions": Signature(3, [HANDLE, INT32, UINT32S]),
    "Execution_getOutputOperandRank": Signature(3, [HANDLE, INT32, UINT32S]),
    "Execution_setInput": Signature(1, [HANDLE, INT32, OPTIONAL_OPERAND, OPTIONAL_BYTES, SIZE]),
    "Execution_setInputFromMemory": Signature(
        1, [HANDLE, INT32, OPTIONAL_OPERAND, HANDLE, SIZE, SIZE]
    ),
    "Execution_setLoopTimeout": Signature(4, [HANDLE, UINT64]),
    "Execution_setMeasureTiming": Signature(3, [HANDLE, BOOL]),
    "Execution_setOutput": Signature(1, [HANDLE, INT32, OPTIONAL_OPERAND, OPTIONAL_BYTES, SIZE]),
    "Execution_setOutputFromMemory": Signature(
        1, [HANDLE, INT32, OPTIONAL_OPERAND, HANDLE, SIZE, SIZE]
    ),
    "Execution_setReusable": Signature(5, [HANDLE, BOOL]),
    "Execution_setTimeout": Signature(4, [HANDLE, UINT64]),
    "Execution_startCompute": Signature(1, [HANDLE, NEW_HANDLE]),
    "Execution_startComputeWithDependencies": Signature(
        4, [HANDLE, OPTIONAL_HANDLES, UINT32, UINT64, NEW_HANDLE]
    ),
    "MemoryDesc_addInputRole": Signature(4, [HANDLE, HANDLE, UINT32, FLOAT]),
    "MemoryDesc_addOutputRole": Signature(4, [HANDLE, HANDLE, UINT32, FLOAT]),
    "MemoryDesc_create": Signature(4, [NEW_HANDLE]),
    "MemoryDesc_finish": Signature(4, [HANDLE]),
    "MemoryDesc_free": Signature(4, [HANDLE], result="void"),
    "MemoryDesc_setDimensions": Signature(4, [HANDLE, UINT32, OPTIONAL_UINT32S]),
    "Memory_copy": Signature(4, [HANDLE, HANDLE]),
    "Memory_createFromAHardwareBuffer": Signature(3, [BYTES, NEW_HANDLE]),
    "Memory_createFromDesc": Signature(4, [HANDLE, NEW_HANDLE]),
    "Memory_createFromFd": Signature(1, [SIZE, INT32, INT32, SIZE, NEW_HANDLE]),
    "Memory_free": Signature(1, [HANDLE], result="void"),
    "Model_addOperand": Signature(1, [HANDLE, OPERAND]),
    "Model_addOperation": Signature(1, [HANDLE, INT32, UINT32, UINT32S, UINT32, UINT32S]),
    "Model_create": Signature(1, [NEW_HANDLE]),
    "Model_finish": Signature(1, [HANDLE]),
    "Model_free": Signature(1, [HANDLE], result="void"),
    "Model_getExtensionOperandType": Signature(3, [HANDLE, STRING, UINT16, INT32_OUT]),
    "Model_getExtensionOperationType": Signature(3, [HANDLE, STRING, UINT16, INT32_OUT]),
    "Model_getSupportedOperationsForDevices": Signature(3, [HANDLE, HANDLES, UINT32, BOOLS]),
    "Model_identifyInputsAndOutputs": Signature(1, [HANDLE, UINT32, UINT32S, UINT32, UINT32S]),
    "Model_relaxComputationFloat32toFloat16": Signature(2, [HANDLE, BOOL]),
    "Model_setOperandExtensionData": Signature(3, [HANDLE, INT32, OPTIONAL_BYTES, SIZE]),
    "Model_setOperandSymmPerChannelQuantParams": Signature(3, [HANDLE, INT32, SCALES]),
    "Model_setOperandValue": Signature(1, [HANDLE, INT32, OPTIONAL_BYTES, SIZE]),
    "Model_setOperandValueFromMemory": Signature(1, [HANDLE, INT32, HANDLE, SIZE, SIZE]),
    "Model_setOperandValueFromModel": Signature(4, [HANDLE, INT32, HANDLE]),
    "_getDefaultLoopTimeout": Signature(4, [], result="uint64_t"),
    "_getDevice": Signature(3, [UINT32, NEW_HANDLE]),
    "_getDeviceCount": Signature(3, [UINT32S]),
    "_getMaximumLoopTimeout": Signature(4, [], result="uint64_t"),
    "_getRuntimeFeatureLevel": Signature(5, [], result="int64_t"),
}

# A Support Library has no symbols for these. `getSLDriverImpl` gives its feature level and then
# this table: the functions of level 5 in order of name, less two, and then some of its own.
SUPPORT_LIBRARY_TABLE = (
    *sorted(
        name
        for name, signature in SIGNATURES.items()
        if signature.since <= 5 and name not in ("Compilation_create", "Execution_startCompute")
    ),
    "Compilation_setCachingFromFds",
    "Device_getNumberOfCacheFilesNeeded",
    "Device_getPerformanceInfo",
    "Device_forEachOperandPerformanceInfo",
)
