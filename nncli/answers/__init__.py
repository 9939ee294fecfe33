"""What a model's outputs mean: classes, detections, masks and keypoints. See docs/files.md."""

from nncli.answers.interpreting import KINDS, PICTURE_ENDINGS, AnswerOptions, OutputReader
from nncli.answers.kinds import Answer, Detections, ImageOutput, Keypoints, Mask

__all__ = [
    "KINDS",
    "PICTURE_ENDINGS",
    "Answer",
    "AnswerOptions",
    "Detections",
    "ImageOutput",
    "Keypoints",
    "Mask",
    "OutputReader",
]
