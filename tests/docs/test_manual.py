"""The manual says what the program does.

In a `console` block, each line that starts with "$ " is run, in a folder that holds a copy of
samples/. It must exit 0, or 1 if it ends in "# exits 1". The lines below it must appear in its
output, in order, whatever their spacing; "..." stands for anything.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from nncli.cli.group import COMMANDS, nncli
from tests import ROOT
from tests.cli.harness import cli, words
from tests.docs import operations_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_SHELL = re.compile(r"[|<>*;&$`]")


def sessions(page):
    """Each command of the page, with the lines that it must print."""
    blocks = re.findall(r"^```console\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for block in blocks:
        for session in re.split(r"^\$ ", re.sub(r" \\\n *", " ", block), flags=re.M)[1:]:
            command, *lines = session.splitlines()
            yield command, lines


def run(command):
    status = int(command.endswith("# exits 1"))
    program, *arguments = shlex.split(command, comments=True)
    if program == "nncli" and not NEEDS_A_SHELL.search(command):
        return cli(*arguments, status=status).output
    if not (bash := shutil.which("bash")):
        pytest.skip("this walk-through needs bash")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [bash, "-c", command],
        env=os.environ | {"PATH": path, "COLUMNS": "80", "PYTHONUTF8": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert result.returncode == status, result.stdout
    return result.stdout


@pytest.mark.parametrize("page", [p for p in PAGES if any(sessions(p))], ids=lambda p: p.name)
def test_walk_through(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    for command, lines in sessions(page):
        output = run(command)
        rest = words(output)
        for piece in (words(piece) for line in lines for piece in line.split("...")):
            assert piece in rest, f"$ {command}\n{output}\nlacks: {piece}"
            rest = rest[rest.index(piece) + len(piece) :]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "samples" / "README.md", *sorted((ROOT / "formats").glob("*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", page.read_text("utf-8"))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_operation_reference_is_current():
    is_current = operations_page.PAGE.read_text("utf-8") == operations_page.page()
    assert is_current, "run: python -m tests.docs.operations_page"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_documented(name):
    manual = " ".join(page.read_text("utf-8") for page in PAGES)
    parameters = nncli.get_command(click.Context(nncli), name).params
    flags = {flag for parameter in parameters for flag in parameter.opts if flag.startswith("--")}
    assert flags - set(re.findall(r"--[a-z-]+", manual)) == set()
