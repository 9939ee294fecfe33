"""Reading the true class of each file from a table."""

import json
import warnings
from pathlib import Path, PurePath

import pytest

from nncli.datasets import Scorer
from nncli.errors import BadData, NnapiWarning
from nncli.tensors.labels import LabelFile


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_true_labels_drop_no_row_in_silence():
    Path("labels.txt").write_text("\n".join("stuvwxyz"))
    scorer = Scorer(8, LabelFile.read("labels.txt"))

    def learn(text):
        Path("truth.csv").write_text(text)
        scorer.learn_truth("truth.csv", ["a.npy", "b.npy"], PurePath("/sets/val"))
        return scorer.true_classes("a.npy"), scorer.true_classes("b.npy")

    with pytest.raises(BadData, match='line 1: the class is "ss"'):
        learn("a,ss\nb,t\n")
    with pytest.warns(NnapiWarning, match='2 of its rows match no file.*"aa", on line 1'):
        assert learn("aa,s\nb,t\nc.npy,u\n") == ((), (1,))
    with pytest.warns(NnapiWarning, match='"image_a", on line 1'):
        assert learn("image_a,s\nb,t\n") == ((), (1,))
    with pytest.warns(NnapiWarning, match='"train/a.npy", on line 1'):
        assert learn("train/a.npy,u\nval/a.npy,s\n/sets/val/b.npy,t\n") == ((0,), (1,))
    with warnings.catch_warnings(action="error"):
        for table in (
            "Image ID,class\na,s\nb,t\n",
            "label,file\ns,a.npy\nt,b.npy\n",
            "Truth\n,id,filename,label,split\n0,7,b.npy,1.0,val\n1,9,a.npy,0.0,val\n",
        ):
            assert learn(table) == ((0,), (1,))


def truth_of(labels, table):
    Path("truth.csv").write_text(table)
    scorer = Scorer(8, LabelFile("l.json", json.dumps(labels).encode()))
    names = ["x/a.npy", "x/b.npy", "y/b.npy"]
    scorer.learn_truth("truth.csv", names, PurePath("/sets"))
    return [scorer.true_classes(name) for name in names[:2]]


def test_true_classes_that_are_numbers_are_all_labels_or_all_indexes():
    labels = list("12345678")
    assert truth_of(labels, "a,0\nx/b,1") == [(0,), (1,)]
    assert truth_of(labels, "a,8\nx/b,1") == [(7,), (0,)]
    assert truth_of(labels, "file,class_name\na,2\nx/b,1") == [(1,), (0,)]
    assert truth_of(labels, "file,class_index\na,2\nx/b,1") == [(2,), (1,)]
    with pytest.raises(BadData, match="label of one class, and the index of another"):
        truth_of(labels, "a,2\nx/b,1")


def test_a_true_class_takes_the_closest_label_and_names_one_file():
    labels = ["Cardigan, Welsh corgi", "cardigan", *"cdefgh"]
    assert truth_of(labels, "a,cardigan\nx/b,Cardigan") == [(1,), (0,)]
    with pytest.raises(BadData, match=r"could be x/b\.npy or y/b\.npy"):
        truth_of(labels, "b.npy,c")
