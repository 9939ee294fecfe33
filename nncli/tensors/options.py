"""What a user can say about how tensor files are read."""

from dataclasses import dataclass
from enum import StrEnum

from nncli import limits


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


DEFAULTS = ReadOptions()
