import re

import pytest

import nncli
from tests import ROOT

PAGE = (ROOT / "docs" / "python-and-c.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", PAGE, re.S), ids=len)
def test_the_manual_examples_hold(code, monkeypatch):
    assert "assert " in code
    monkeypatch.chdir(ROOT)
    exec(code, {})


@pytest.mark.parametrize("name", nncli.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(nncli, name).__name__ == name
    assert f"`{name}" in PAGE
