"""The standard operations, one module per family. The catalog finds every module here."""

MOST_USED = (
    "convolution",
    "arithmetic",
    "reshaping",
    "pooling",
    "softmax",
    "linear",
    "activations",
    "reduction",
    "rearranging",
    "joining",
    "slicing",
    "conversion",
)
