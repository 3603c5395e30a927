"""Label tables as spreadsheets and public data sets save them."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fvrepro import DataError
from fvrepro.datasets.table import read_table
from tests.datasets.files import get_column, parse_option, touch_files

EXPECTED_LABELS = {"images/a/1.png": "01", "images/a/2.5.png": "NA", "images/b/é 3.jpg": "Möwe"}
TEXT = "path,label\nimages/a/1.png,01\nimages/a/2.5.png,NA\nimages/b/é 3.jpg,Möwe\n"


@pytest.fixture
def root(tmp_path):
    return touch_files(tmp_path / "set", EXPECTED_LABELS)


def read_text_table(root, text, encoding="utf-8", **options):
    (root / "labels.csv").write_bytes(text.encode(encoding))
    return read_table(root / "labels.csv", **options)


VARIANTS = {
    "plain": TEXT,
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "pipes": TEXT.replace(",", "|"),
    "separator hint": "sep=;\n" + TEXT.replace(",", ";"),
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "padding": TEXT.replace(",", " ,  ").replace("\n", "\xa0\n"),
    "quotes": '"' + TEXT.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "empty rows": "\n,\n" + TEXT.replace("\n", "\n,,\n\n"),
    "title rows": "Labels, by image; 2024\nExported\n\n" + TEXT,
    "trailing delimiters": TEXT.replace("\n", ",,\n"),
    "repeated header and row": TEXT + TEXT,
    "upper-case header": TEXT.replace("path,label", "PATH,Label"),
    "other names": TEXT.replace("path,label", "File Name,class_name"),
    "index column": "id," + TEXT.replace("\nimages", "\n7,images").replace("path", "image"),
    "backslashes": TEXT.replace("/", "\\"),
    "dot prefix": TEXT.replace("images/", "./images/"),
    "another machine": TEXT.replace("images/", "C:/Users/me/set/images/").replace("/", "\\"),
    "path endings": TEXT.replace("images/", ""),
    "bare names": TEXT.replace("images/a/", "").replace("images/b/", ""),
    "stems": "image_id,dx\n1,01\n2.5,NA\né 3,Möwe",
    "letter case": TEXT.replace(".jpg", ".JPG"),
    "decomposed accents": TEXT.replace("é", "e\u0301").replace("ö", "o\u0308"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_spelling_gives_the_same_table(root, variant):
    table = read_text_table(root, VARIANTS[variant])
    assert get_column(table, "label") == EXPECTED_LABELS and len(table.rows) == 3
    assert read_table(root).rows.equals(table.rows)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_encodings_of_spreadsheets_are_read(root, encoding):
    assert get_column(read_text_table(root, TEXT, encoding), "label") == EXPECTED_LABELS


def test_a_code_page_is_refused_with_its_row_rather_than_guessed(root):
    (root / "labels.csv").write_text(TEXT, "cp1252")
    for source in root, root / "labels.csv":
        with pytest.raises(DataError, match='row 4: .* not UTF-8. Save the file as "CSV UTF-8"'):
            read_table(source)


def test_a_code_page_in_an_unused_column_is_harmless(root):
    table = read_text_table(root, "path,label,Größe\n1,a,groß\n2.5,b,klein", "cp1252")
    assert table.rows["label"].tolist() == ["a", "b"]


def test_a_table_without_groups_takes_them_from_class_subdirectories(tmp_path):
    expected_groups = {
        f"x/{label}/{label}{i}/0.png": f"{label}{i}" for label in "ab" for i in range(4)
    }
    touch_files(tmp_path, expected_groups)
    rows = [f"{path},{group[0]}" for path, group in expected_groups.items()]
    table = read_text_table(tmp_path, "\n".join(["path,label", *rows]))
    assert get_column(table, "group") == expected_groups


@pytest.mark.parametrize("source", ["set", "set/labels.csv"])
def test_absolute_paths_are_matched_under_a_relative_root(root, monkeypatch, source):
    rows = [f"{root / path},{label}" for path, label in EXPECTED_LABELS.items()]
    (root / "labels.csv").write_text("\n".join(["path,label", *rows]), "utf-8")
    monkeypatch.chdir(root.parent)
    assert get_column(read_table(source), "label") == EXPECTED_LABELS


@given(
    label=st.text("aZ09 ,;\"'|=-_.#éßж猫🙂", min_size=1).filter(lambda text: text == text.strip()),
    delimiter=st.sampled_from(",;\t|"),
)
def test_labels_survive_a_round_trip(tmp_path_factory, label, delimiter):
    root = touch_files(tmp_path_factory.mktemp("set"), ["1.png", "2.png"])
    with (root / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [("path", "label"), ("1.png", label), ("2.png", "other")]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert read_table(root / "labels.csv").rows["label"].tolist() == [label, "other"]


def test_groups_are_text_and_may_span_labels(root):
    table = read_text_table(root, "file,class,Patient ID,age\n1,a,007,3\n2.5,b,007,3\né 3,b,,4")
    assert table.rows["group"].tolist() == ["007", "007", ""]
    assert 'groups from "Patient ID". Columns not used: age.' in table.notes[0]


@pytest.mark.parametrize(
    ("column", "train", "test"),
    [
        ("split", "train", "test"),
        ("Split", "TRAINING", "Held-out"),
        ("set", "training set", "val"),
        ("Usage", "Training", "PublicTest"),
        ("partition", "trainval", "dev"),
    ],
)
def test_split_values_are_recognized(root, column, train, test):
    table = read_text_table(root, f"path,label,{column}\n1,a,{train}\n2.5,b,{train}\né 3,b,{test}")
    assert table.rows["split"].tolist() == ["train", "train", "test"]


def test_validation_rows_and_unlabelled_test_rows_are_left_out(root):
    touch_files(root, ["4.png", "5.png"])
    text = "path,label,split\n1,a,train\n2.5,b,train\né 3,b,val\n4,a,test\n5,,test"
    table = read_text_table(root, text)
    assert list(get_column(table, "split").items())[2:] == [("4.png", "test")]
    assert "Validation images, which are not used: 1." in table.notes[-1]


def test_a_phase_column_without_split_names_is_not_a_split(root):
    table = read_text_table(root, "path,label,phase\n1,a,solid\n2.5,b,liquid")
    assert table.rows["split"].tolist() == ["train", "train"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\npath,label\n1,a\n\nabsent.png,b", "row 6: absent.png was not found"),
        ("path,label\nx,a\ny,b", "row 2: x was not found.*\n.*row 3: y was not found"),
        ("path,label\nother/a/1.png,a", "row 2: other/a/1.png was not found"),
        ("path,label\n1,a\ntwin,b", "row 3: twin is ambiguous: .*twin.jpg and .*twin.png"),
        ("path,label\n1,a\n2.5,", "row 3: 2.5 has no label"),
        ("path,label\n1,a\n,b", "row 3: the path is empty"),
        ("path,label\n1,a\n2.5,b\n1.png,b", "row 4: 1.png has another label.* in row 2"),
        ("path,label\n1,a\n2.5,cat, tabby", "row 3: it has more cells than the header"),
        ('path,label\n1,"a\n2.5,b', "row 2: .*unclosed quotation mark"),
        ("path,label,split\n1,a,train\n2.5,b,3", 'row 3: the split is "3"'),
        ("path,label,split\n1,a,train\n2.5,b,", 'row 3: the split is ""'),
        ("\nfile,image,label\n1,1,a", 'row 2: the path column is ambiguous .*"file" and "image"'),
        ("path,Label,label\n1,a,b", "row 1: the label column is ambiguous"),
        ("1.png,a\n2.5.png,b", "no header row .* starts with '1.png,a'"),
        ("", "no header row"),
        ("path,label\n", "no labelled training images"),
    ],
)
def test_an_invalid_table_is_named_with_its_row(root, text, message):
    touch_files(root, ["images/a/twin.jpg", "images/b/twin.png"])
    with pytest.raises(DataError, match=message):
        read_text_table(root, text)


def test_include_selects_rows_and_resolves_a_shared_stem(root):
    touch_files(root, ["images/a/1.jpg"])
    table = read_text_table(root, "path,label\n1,a\n2.5,a\né 3,b", include="*.jpg")
    assert get_column(table, "label") == {"images/a/1.jpg": "a", "images/b/é 3.jpg": "b"}


@pytest.mark.parametrize(
    ("name", "message"), [("labels.xlsx", "CSV UTF-8"), ("set.tar.gz", "Extract it")]
)
def test_another_kind_of_file_gets_advice(tmp_path, name, message):
    with pytest.raises(DataError, match=message):
        read_table(touch_files(tmp_path, [name]) / name)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("path,label,group,predicted,confidence,counted", "x,,x,1,True"),
        ("path,predicted,confidence,unfamiliar,label,other", "label,1,False,1,0"),
    ],
)
def test_the_output_of_train_or_predict_is_not_a_label_table(root, header, cells):
    rows = [f"{path},{cells}" for path in EXPECTED_LABELS]
    (root / "labels.csv").write_text("\n".join([header, *rows]), "utf-8")
    assert read_table(root).rows["label"].tolist() == ["a", "a", "b"]


def test_a_table_in_the_output_manifest_is_not_a_label_table(root):
    (root / "mistakes.csv").write_text(TEXT, "utf-8")
    touch_files(root, [".fvrepro/manifest.json"])
    (root / ".fvrepro/manifest.json").write_text(json.dumps({"mistakes.csv": []}))
    assert read_table(root).rows["label"].tolist() == ["a", "a", "b"]


def test_a_table_of_few_images_is_mentioned_but_not_used(root):
    (root / "notes.csv").write_text("path,label\n1.png,blurred")
    table = read_table(root)
    assert table.rows["label"].tolist() == ["a", "a", "b"]
    assert "notes.csv lists 1 of the 3 images" in table.notes[0]


def test_a_refusal_mentions_a_table_with_unknown_columns(tmp_path):
    (touch_files(tmp_path, ["1.png", "2.png"]) / "x.csv").write_text("Datei,Art\n1.png,a\n2.png,b")
    with pytest.raises(DataError, match='x.csv is not used: .*"path" and "label"'):
        read_table(tmp_path)


def test_an_invalid_discovered_table_can_be_ignored(root):
    (root / "labels.csv").write_text(f"{TEXT}absent.png,a", "utf-8")
    with pytest.raises(DataError, match="row 5: absent.png") as error:
        read_table(root)
    table = read_table(root, include=parse_option(error.value, "--include"))
    assert table.rows["label"].tolist() == ["a", "a", "b"]


def test_two_complete_tables_are_ambiguous(root):
    for name in "old.csv", "new.tsv":
        (root / name).write_text(TEXT, "utf-8")
    with pytest.raises(DataError, match="Pass one: .*new.tsv, .*old.csv"):
        read_table(root)


@pytest.mark.parametrize(
    "texts",
    [
        {"train.csv": "1,a\n2,b", "test.csv": "3,b"},
        {"train/metadata.csv": "1.png,a\n2.png,b", "test/metadata.csv": "3.png,b"},
        {"labels.csv": "train/1.png,a\ntrain/2.png,b\ntest/3.png,b"},
    ],
)
def test_a_discovered_table_keeps_the_published_split(tmp_path, texts):
    expected_splits = {"train/1.png": "train", "train/2.png": "train", "test/3.png": "test"}
    touch_files(tmp_path, expected_splits)
    for name, text in texts.items():
        (tmp_path / name).write_text(f"file_name,label\n{text}")
    assert get_column(read_table(tmp_path), "split") == expected_splits


def test_a_competition_layout_uses_only_the_training_table(tmp_path):
    touch_files(tmp_path, [f"train_images/{index}.png" for index in range(2)])
    touch_files(tmp_path, [f"test_images/{index}.png" for index in range(2, 7)])
    (tmp_path / "train.csv").write_text("id,label\n0,a\n1,b")
    submission = "".join(f"{index},a\n" for index in range(2, 7))
    (tmp_path / "sample_submission.csv").write_text(f"id,label\n{submission}")
    expected_labels = {"train_images/0.png": "a", "train_images/1.png": "b"}
    assert get_column(read_table(tmp_path), "label") == expected_labels
