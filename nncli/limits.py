"""Every limit on input, in one place. docs/limits.md states them for users."""

GIB = 2**30

FILE_BYTES = 16 * GIB
DESCRIPTION_BYTES = GIB // 4  # a .nnm file, apart from its large constants
JSON_MODEL_BYTES = GIB // 2
OPERAND_BYTES = 2**32 - 1  # NNAPI's own limit
IMPLIED_BYTES = GIB // 16  # an all-zero bias or state that a TFLite file implies but does not store
ATTACHED_BYTES = GIB // 16  # a TFLite file's metadata; separately, the files packed with it
OPERANDS = 2_000_000  # in all subgraphs together
SPEC_BYTES = GIB // 16  # of a .mod.py file
RANK = 32
NESTING = 64  # the depth of IF and WHILE
REGION_SAMPLES = 2**25  # points of the feature map that one ROI_ALIGN or ROI_POOLING reads
WORKING_MEMORY = 4 * GIB  # the default of --max-memory
CACHE_BYTES = GIB
CACHED_IMPORT_BYTES = CACHE_BYTES // 4  # a larger model would push its own compiled code out
TEXT_BYTES = GIB // 16  # of a tensor, label or profile file in JSON, CSV, TOML or plain text
HEADER_BYTES = GIB // 16  # what is read of an image or a .npz to learn what it holds
IMAGE_PIXELS = 2**27
STANDARD_INPUT_BYTES = GIB // 4
DRAWN_OPERATIONS = 5_000  # on the pages of inspect --html and compare --html

DEFAULT_LOOP_SECONDS = 2.0
MAX_LOOP_SECONDS = 15.0
HANG_SECONDS = 120  # the default of --hang-timeout, and how long a real device may be silent
MAX_SECONDS = 1_000_000  # any other timeout; a longer one overflows some systems' timers

SPECIALIZED_SHAPES = 8  # how many patterns of input shapes a compiled model keeps code for
# Past this many, a fallback report does not try whether `nncli adapt` would help.
ADVISED_OPERATIONS = 2_000

# For one WHILE in a standalone library, which has no clock to time it.
DEFAULT_LIBRARY_ITERATIONS = 1_000_000
LIBRARY_WEIGHT_BYTES = GIB  # code reaches them by a 32-bit offset
