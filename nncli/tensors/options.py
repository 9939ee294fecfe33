"""What a user can say about how tensor files are read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from nncli import limits
from nncli.tensors.metadata import TensorMetadata


class Values(StrEnum):
    """What the numbers given for a quantized tensor mean."""

    AUTO = "auto"  # integers are stored values, floats are real ones
    STORED = "stored"
    REAL = "real"


class Resize(StrEnum):
    STRETCH = "stretch"
    CROP = "crop"  # keeps the aspect ratio, and the middle of the image
    NONE = "none"


class ImageLayout(StrEnum):
    AUTO = "auto"
    NHWC = "nhwc"
    NCHW = "nchw"


@dataclass(frozen=True)
class ReadOptions:
    values: Values = Values.AUTO
    resize: Resize = Resize.STRETCH
    layout: ImageLayout = ImageLayout.AUTO
    # With either, a pixel's real value is (pixel − mean) / std. One number, or one per channel.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    max_memory: int = limits.WORKING_MEMORY
    sample_rate: int | None = None  # that a sound clip is resampled to
    metadata: Mapping[str, TensorMetadata] = field(default_factory=dict)  # by the input's name
    # Whether the metadata's mean and std apply. If not, a warning says where they would matter.
    normalize_by_metadata: bool = False

    def described(self, name: str) -> TensorMetadata:
        return self.metadata.get(name, TensorMetadata())


DEFAULTS = ReadOptions()
