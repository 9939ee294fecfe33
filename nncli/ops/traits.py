"""What a declaration says about its arithmetic, so that no pass needs a list of operations."""

from enum import Enum, Flag, auto


class Trait(Flag):
    NONE = 0

    # Each of these five implies those before it.
    SELECTS = auto()  # it computes no new float, beyond changing a sign or dropping a fraction
    _COPIES = auto()
    COPIES = SELECTS | _COPIES  # each result is an input's element, or a constant such as padding
    _MOVES = auto()
    MOVES = COPIES | _MOVES  # it takes elements by their place: of its first input, if only some
    _REARRANGES = auto()
    REARRANGES = MOVES | _REARRANGES  # every element of every input is in the result
    _RESHAPES = auto()
    RESHAPES = REARRANGES | _RESHAPES  # and in the same order

    CASTS = auto()  # it gives the same numbers in another type
    SUMS = auto()  # each result is a sum of inputs, or of their products, and nothing else
    KEEPS_EXACT = auto()  # it computes, but whole numbers commonly come out exact
    SCALES_ALIKE = auto()  # a channel that is scaled before it comes out scaled alike
    STEPS = auto()  # it compares or rounds, so the last bit of an input counts
    JUMPS = auto()  # a tiny error in an input can change a float result by any amount
    UNBOUNDED = auto()  # a result may be infinite or NaN, so Android feeds it to no operation
    NEEDS_POSITIVE = auto()  # a negative input can give NaN
    SUPPRESSES = auto()  # near a threshold or a tie, more than one set of boxes is right
    RANDOM = auto()  # it is never computed ahead of the run, and a device may draw other samples


class Accuracy(Enum):
    """Which of Android's criteria judge a random graph of the operation alone."""

    STRICT = auto()
    MEDIUM = auto()
    RELAXED = auto()
    CONVOLUTION = auto()
