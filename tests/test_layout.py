"""The tests mirror the package, and share code only through modules that hold no tests."""

import re

from tests import ROOT

IMPORTS_A_TEST = re.compile(
    r"^ *(from [\w.]+ )?import (\([^)]*|.*)\btest_|^ *from [\w.]*\.test_", re.MULTILINE
)


def test_no_file_imports_a_test_file():
    files = (ROOT / "tests").rglob("*.py")
    assert not [path for path in files if IMPORTS_A_TEST.search(path.read_text("utf-8"))]


def test_each_layer_has_a_folder_of_tests():
    layers = {path.parent.name for path in ROOT.glob("nncli/*/__init__.py")}
    assert not {name for name in layers if not any(ROOT.glob(f"tests/{name}/test_*.py"))}
