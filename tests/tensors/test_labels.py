import numpy as np
import pytest

from nncli.errors import BadData
from nncli.tensors import class_count, read_labels, top_classes
from nncli.tensors.labels import LabelFile
from tests.tensors.places import floats, uint8

LABELS = ["café", "tench, Tinca", "3 wheeler"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "café\ntench, Tinca\n3 wheeler"),
        ("l.TXT", "\ufeffcafé \r\n\r\ntench, Tinca\r\n3 wheeler\r\n\r\n"),
        ("l.names", "0  café\n2  3 wheeler\n1  tench, Tinca\n"),
        ("l.txt", "1: café\n2: tench, Tinca\n3: 3 wheeler\n"),
        ("l.txt", "{0: 'café',\n 1: 'tench, Tinca',\n 2: '3 wheeler'}\n"),
        ("l.txt", "# classes\nLabel\ncafé\ntench, Tinca\n3 wheeler\n"),
        ("l.txt", "background\ncafé\ntench, Tinca\n3 wheeler\n"),
        ("l.csv", 'index,label\n0,café\n1,"tench, Tinca"\n2,3 wheeler\n'),
        ("l.csv", "My classes\n\nid;text\n0;café\n1;tench, Tinca\n2;3 wheeler\n"),
        ("l.csv", 'label,index\ncafé,0\n3 wheeler,2\n"tench, Tinca",1\n'),
        ("l.tsv", 'id\tname\tnote\n0.0\tcafé\tx\n1.0\t"tench,\nTinca"\n2.0\t3 wheeler\n'),
        ("l.json", '["café", "tench, Tinca", "3 wheeler"]'),
        ("l.json", '{"1": ["n1", "tench, Tinca"], "0": "café", "2": "3 wheeler"}'),
        ("l.json", '{"tench, Tinca": 1, "café": 0, "3 wheeler": 2}'),
        ("l.json", '[[2, "3 wheeler"], [0, "café"], [1, "tench, Tinca"]]'),
        (
            "config.json",
            '{"a": 1, "id2label": {"2": "3 wheeler", "0": "café", "1": "tench, Tinca"}}',
        ),
        ("l.txt", "{2: '3 wheeler', 0: 'café', 1: 'tench, Tinca'}"),
        ("l.txt", '[\n  "café",\n  "tench, Tinca",\n  "3 wheeler"\n]\n'),
        ("l.txt", "[2] 3 wheeler\n[0] café\n[1] tench, Tinca"),
        ("l.txt", "2 - 3 wheeler\n0 - café\n1 - tench, Tinca"),
        ("l.txt", "3 wheeler -> 2\ncafé -> 0\ntench, Tinca -> 1"),
        ("l.json", '{"labels": ["café", "tench, Tinca", "3 wheeler"]}'),
        (
            "coco.json",
            '{"categories": [{"id": 3, "name": "3 wheeler"}, {"id": 1, "name": "café"},'
            '{"id": 2, "name": "tench, Tinca"}]}',
        ),
        ("l.csv", "index;mid;display_name\n0;x;café\n1;y;tench, Tinca\n2;z;3 wheeler\n"),
        ("l.txt", "0 café\n1 tench, Tinca\n2 3 wheeler\n"),
        ("l.txt", "café\r\ntench, Tinca\r\n3 wheeler\r\n".encode("utf-16")),
        ("l.csv", 'id,name\r\n0,café\r\n1,"tench, Tinca"\r\n2,3 wheeler'.encode("utf-16")),
        ("l.txt", "3 wheeler,2\ncafé,0\ntench, Tinca,1\n"),
        ("l.txt", "name\tid\n3 wheeler\t3\ncafé\t1\ntench, Tinca\t2\n"),
        ("l.txt", "café 0\ntench, Tinca 1\n3 wheeler 2\n"),
        ("l.csv", ',label,id\n0,3 wheeler,2\n1,café,0\n2,"tench, Tinca",1\n'),
        ("l.csv", ',name,label\n0,3 wheeler,2\n1,café,0\n2,"tench, Tinca",1\n'),
        ("l.csv", ',0\n0,café\n1,"tench, Tinca"\n2,3 wheeler\n'),
        ("l.csv", 'count,label\n70,café\n5,"tench, Tinca"\n5,3 wheeler\n'),
        ("l.csv", 'count,id,name\n1,2,3 wheeler\n2,0,café\n0,1,"tench, Tinca"\n'),
    ],
)
def test_label_files_as_people_save_them(file, name, text):
    assert read_labels(file(name, text), 3) == LABELS


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("l.txt", "0 a\n1 b\n", ["a", "b", ""]),
        ("l.json", '{"0": "a", "1": "b"}', ["a", "b", ""]),
        ("l.json", '["a", "", "1 c"]', ["a", "", "1 c"]),
        ("l.csv", "id,label\n0,a\n1,\n2,c\n", ["a", "", "c"]),
        ("l.txt", "1 person\n2 wheeler\n3 axles", ["1 person", "2 wheeler", "3 axles"]),
        ("l.txt", "2\n0\n1", ["2", "0", "1"]),
        ("l.txt", "1:1\n4:3\n16:9", ["1:1", "4:3", "16:9"]),
        ("l.txt", "3,5 mm\n2,5 mm\n1,5 mm", ["3,5 mm", "2,5 mm", "1,5 mm"]),
        ("l.txt", "0,5 l\n1 l\n2,25 l", ["0,5 l", "1 l", "2,25 l"]),
        ("l.txt", "size 3,5\nsize 2,5\nsize 1,0", ["size 3,5", "size 2,5", "size 1,0"]),
        ("l.txt", "2:30 pm\n1:15 pm\n3:45 pm", ["2:30 pm", "1:15 pm", "3:45 pm"]),
        ("l.txt", "1,000 yen\n2,000 yen\n5,000 yen", ["1,000 yen", "2,000 yen", "5,000 yen"]),
        ("l.txt", "0 Class 1\n1 Class 2\n2 Class 3", ["Class 1", "Class 2", "Class 3"]),
        ("l.txt", "Class 3,2\nClass 1,0\nClass 2,1", ["Class 1", "Class 2", "Class 3"]),
        ("l.txt", "2,50\n0,10\n1,20", ["10", "20", "50"]),
        ("l.csv", "id,label\n2,50\n0,10\n1,20", ["10", "20", "50"]),
        ("l.txt", "name\ndate\ntotal", ["name", "date", "total"]),
        ("l.txt", "a\n \nc\n", ["a", "", "c"]),
        ("l.txt", "1 star\n2 stars\n3 stars", ["1 star", "2 stars", "3 stars"]),
        ("l.txt", "2 legs\n0 legs\n1 leg", ["2 legs", "0 legs", "1 leg"]),
        ("l.txt", "gate 2\ngate 0\ngate 1", ["gate 2", "gate 0", "gate 1"]),
        ("l.txt", "1. Liga\n2. Liga\n3. Liga", ["1. Liga", "2. Liga", "3. Liga"]),
        ("l.txt", "Grade: 3\nGrade: 1\nGrade: 2", ["Grade: 3", "Grade: 1", "Grade: 2"]),
        ("l.txt", "0 - 1\n1 - 2\n2 - 3", ["0 - 1", "1 - 2", "2 - 3"]),
        ("l.txt", "1 - 2 h\n2 - 3 h\n3 - 9 h", ["1 - 2 h", "2 - 3 h", "3 - 9 h"]),
        ("l.txt", "2 - 50 mph\n0 - 20 mph\n1 - 30 mph", ["20 mph", "30 mph", "50 mph"]),
        ("l.txt", "0 - 0\n1 - 1\n2 - 2", ["0", "1", "2"]),
        ("l.txt", "2: cats\n0: cat", ["cat", "", "cats"]),
        ("l.txt", "age 0 - 1\nage 1 - 2\nage 2 - 3", ["age 0 - 1", "age 1 - 2", "age 2 - 3"]),
        ("l.txt", "1: 3 - 9\n0: 0 - 2\n2: 10 - 19", ["0 - 2", "3 - 9", "10 - 19"]),
        ("l.txt", "0_a\n1_b\n2_c", ["0_a", "1_b", "2_c"]),
        ("l.txt", "Boeing 747\nAirbus 320\nATR 72", ["Boeing 747", "Airbus 320", "ATR 72"]),
    ],
)
def test_no_label_moves_to_another_class(file, name, text, labels):
    assert read_labels(file(name, text), 3) == labels


def test_imagenets_labels_may_lack_the_background_class(file):
    names = [f"n{number}" for number in range(1000)]
    assert read_labels(file("l.txt", "\n".join(names)), 1001) == ["background", *names]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a\nb\n\n", ["a", "b"]),
        ("0 a\n2 b", ["a", "", "b"]),
        ("id name\n1: a\n2: b", ["", "a", "b"]),
        ("20 km\n30 km", ["20 km", "30 km"]),
    ],
)
def test_labels_for_an_unknown_number_of_classes(text, labels):
    assert LabelFile("l.txt", text.encode()).for_classes(None) == labels


@pytest.mark.parametrize("text", ["1 person\n2 wheeler", "labels\na\nb", "a\n\nb", "a (1)\nb (2)"])
def test_what_only_the_number_of_classes_could_settle_is_refused_without_it(text):
    with pytest.raises(BadData, match="could be"):
        LabelFile("l.txt", text.encode()).for_classes(None)


def test_indexes_may_have_gaps_and_labels_may_be_numbers(file):
    assert read_labels(file("l.txt", "1 a\n3 b"), 5) == ["", "a", "", "b", ""]
    assert read_labels(file("l.txt", "7\n8"), 2) == ["7", "8"]
    assert read_labels(file("l.txt", "10 km\n20 km"), 2) == ["10 km", "20 km"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.txt", "a", "1 label for 3 classes"),
        ("l.txt", "a\nb\nc\nd", "4 labels for 3 classes"),
        ("l.txt", "background\na", "2 labels for 3 classes"),
        ("l.txt", "0 a\n0 b\n1 c", "class 0 has two labels"),
        ("l.txt", "0 a\n9 b", "class 9, but the output has 3"),
        ("l.txt", b"caf\xe9\nb\nc", "not UTF-8"),
        ("l.txt", "a\nb", "2 labels for 3 classes"),
        ("l.txt", "a\n\n\nc", "2 labels for 3 classes"),
        ("l.csv", 'label\na\n""\nc\n', "a heading or a class"),
        ("l.txt", "2 wheeler\n1 person\n3 axle truck", '"2 wheeler", the number could be'),
        ("l.txt", "2 wheeler\n0 tolerance\n1 person", "the index or part of the label"),
        ("l.txt", "My pets\n0 cat\n1 dog", "the index or part of the label"),
        ("l.csv", "id,group_name,name\n0,x,a\n1,x,b\n2,x,c", "column of labels is unclear"),
        ("l.yaml", "names:\n- a\n- b", "not read from .yaml"),
        ("l.txt", "0,c,2\n1,a,0\n2,b,1", "a number at both ends"),
        ("l.txt", "Apollo 1\nGemini 3\nSoyuz 2", "the index or part of the label"),
        ("l.csv", "index,label,id\n0,c,2\n1,a,0\n2,b,1", "column of indexes is unclear"),
        ("l.csv", "label,rank\na,2\nb,0\nc,1", '"rank" may or may not be the index'),
        ("l.txt", "c (2)\na (0)\nb (1)", "the index or part of the label"),
        ("l.txt", "2_c\n0_a\n1_b", "the index or part of the label"),
        ("l.txt", "n07 3 c\nn08 1 a\nn09 2 b", "the index or part of the label"),
        ("l.csv", "id,name\n2,c\n0,a\n1,b\nTotal,3", "may or may not be the index"),
        ("l.json", "[null]", "must be a string"),
        ("l.json", "3", "must be an array"),
    ],
)
def test_labels_that_do_not_fit(file, name, text, message):
    with pytest.raises(BadData, match=message):
        read_labels(file(name, text), 3)


def test_top_classes_are_real_values_with_ties_in_order():
    output = np.array([[12, 14, 14], [20, 0, 10]], np.uint8)
    assert top_classes(output, uint8([2, 3]), "abc", 2) == [
        [(1, "b", 2), (2, "c", 2)],
        [(0, "a", 5), (2, "c", 0)],
    ]


def test_classes_may_be_channels_and_nan_comes_last():
    output = np.array([np.nan, -1, 1], np.float32).reshape(1, 3, 1, 1)
    assert class_count(output) == 3
    assert [entry.position for entry in top_classes(output, floats(None))[0]] == [2, 1, 0]
