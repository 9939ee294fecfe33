"""Published models reach older feature levels, in one partition."""

import pytest

from tests import SHARED
from tests.cli.harness import cli, cli_json
from tests.onnx_models import minilm

pytestmark = pytest.mark.slow


def _adapted(source, target, level, *options):
    report = cli_json("adapt", source, target, "--feature-level", level, *options)
    cli("devices", target, "--device", f"feature-level-{level}", "--max-partitions", 1)
    assert report["complete"] and report["runs"] == 2
    (output,) = report["outputs"]
    return report["exact"], output


@pytest.mark.parametrize(
    ("name", "level", "largest_error"),
    [
        ("tf2_mobilenet_v2_1.0_224_ptq", 3, 0),
        ("deeplabv3_mnv2_dm05_pascal_quant", 3, 0),
        ("movenet_single_pose_lightning_ptq", 4, 0),
        ("deeplabv3_float", 3, 2e-5),
        ("pretrainedResnet_quant", 3, 0),
    ],
)
def test_exactly(tmp_path, name, level, largest_error):
    if not (source := SHARED / "models" / f"{name}.tflite").exists():
        pytest.skip("../shared/models is absent")
    is_exact, output = _adapted(source, tmp_path / "adapted.nnm", level)
    assert is_exact and output["largest_error"] <= largest_error


def test_minilm(tmp_path):
    try:
        source = minilm(tmp_path)
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")
    names = ("input_ids", "attention_mask", "token_type_ids")
    shapes = [f"--input-shape={name}=1,16" for name in names]
    is_exact, output = _adapted(source, tmp_path / "adapted.nnm", 4, "--approximate", *shapes)
    assert not is_exact and output["sqnr"] > 40
