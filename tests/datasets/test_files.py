"""Which files of a folder or a pattern are a data set's inputs."""

from pathlib import Path

import pytest

from nncli.datasets import find_files
from nncli.errors import BadData, NnapiWarning


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create(*names):
    for name in names:
        (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def test_a_loop_of_links_counts_no_file_twice():
    create("z/a.npy")
    for link, target in {"z/up": "..", "z/again": "..", "alias": "z"}.items():
        Path("data", link).symlink_to(target)
    assert find_files("data").names == find_files("data/**").names == ["z/a.npy"]


def test_hidden_files_are_passed_over_and_notes_with_a_warning():
    create("b.npy", "z/a.npy", ".c.npy", ".cache/d.npy", "labels.txt")
    for source in ("data", "data/**"):
        with pytest.warns(NnapiWarning, match=r"skipping 1 .*labels\.txt"):
            assert find_files(source).names == ["b.npy", "z/a.npy"]


def test_a_data_set_may_hold_the_output_folder_but_not_lie_in_it():
    create("a.npy", "out/b.npy")
    assert find_files("data", Path("data/out")).names == ["a.npy"]
    with pytest.raises(BadData, match="output folder"):
        find_files("data/out", Path("data"))
