import openpyxl
import pytest
from drawn_images import (
    get_classes_by_name,
    get_file_names,
    get_splits_by_name,
    isolated_cache,  # noqa: F401
    save_image,
    write_class_images,
)

from mmpretrain_mambacnn.data.labels import lookup
from mmpretrain_mambacnn.data.manifest import build_manifest
from mmpretrain_mambacnn.errors import UserError

LABELS = {"001.jpg": "healthy", "002.jpg": "early_blight", "é c.PNG": "leaf_mold"}
SPLITS = {"001.jpg": "train", "002.jpg": "val", "é c.PNG": "test"}


@pytest.fixture
def root(tmp_path):
    for name in LABELS:
        save_image(tmp_path / "data/images" / name)
    return tmp_path / "data"


def load_table(root, text, encoding="utf-8", **options):
    (root / "labels.csv").write_text(text, encoding=encoding)
    return build_manifest(root, **options)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n001.jpg,healthy\n002.jpg,early_blight\né c.PNG,leaf_mold\n",
        "001.jpg,healthy\n002.jpg,early_blight\né c.PNG,leaf_mold\nTotal,3",
        "\ufeffMay, 24\n\nFoto;Krankheit\n001;Healthy\n;\n002;Early Blight\ne\u0301 c;Leaf mould",
        "class\tpath\nhealthy\tC:\\x\\images\\001.JPG\nearly blight\t./images/002\nmold\té c.png",
        "n,notes,image,disease\n2,,1,healthy\n1,was healthy,2,early blight\n3,,é c,leaf mold",
        'file,label,class name\n"001" ,0,healthy\n002,1,early blight\né c,3,mold',
        'file,note,label\n001,"a, b\nc",healthy\n002,5" wide,early blight\né c,,mold',
    ],
)
def test_table_variants_give_the_same_labels(root, text):
    assert get_classes_by_name(load_table(root, text)) == LABELS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8-sig"])
def test_excel_encodings_are_decoded(root, encoding):
    text = "file;label\r\n001;healthy\r\n002;early blight\r\né c;mold\r\n"
    assert get_classes_by_name(load_table(root, text, encoding)) == LABELS


@pytest.mark.parametrize("last_label", ["mold", '"mold"'])
def test_unclosed_quote_is_named_with_its_line(root, last_label):
    with pytest.raises(UserError, match="line 2, has an unclosed quote"):
        load_table(root, f'001,healthy\n002,"early blight\né c,{last_label}\n')


def test_workbook_outside_the_roots_labels_the_root_without_classes(root, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the survey"])
    sheet = book.create_sheet()
    for row in (["May"], ["Photo", "Class"], [1, "healthy"], [2, "Early blight"], ["é c", "mold"]):
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    other = write_class_images(tmp_path / "other", 1, ["healthy"])
    manifest = build_manifest([other, root], labels=tmp_path / "labels.xlsx")
    assert get_classes_by_name(manifest) == LABELS | {"0-0x.jpg": "healthy"}


def test_merged_cells_apply_to_each_of_their_rows(root):
    book = openpyxl.Workbook()
    for row in (["file", "label"], ["001", "healthy"], ["002"], ["é c", "mold"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(root / "labels.xlsx")
    assert get_classes_by_name(build_manifest(root)) == LABELS | {"002.jpg": "healthy"}


def test_all_classes_come_from_the_table(root):
    assert load_table(root, "001,rust\n002,Rust\né c,scab", classes="all").classes == (
        "rust",
        "scab",
    )


@pytest.mark.parametrize("header", ["file,label,split\n", "file,condition,Usage\n", ""])
def test_split_column_is_found_under_any_heading(root, header):
    text = header + "001,healthy,Train\n002,healthy,valid\né c,healthy,test set"
    assert get_splits_by_name(load_table(root, text)) == SPLITS


def test_boolean_split_column_is_read(root):
    text = "file,label,is_test\n001,healthy,False\n002,healthy,True\né c,healthy,True"
    assert get_file_names(load_table(root, text).select("test")) == {"002.jpg", "é c.PNG"}


def test_table_names_give_the_splits(root):
    for name, split in SPLITS.items():
        (root / f"{split}_labels.csv").write_text(f"{name},healthy", encoding="utf-8")
    assert get_splits_by_name(build_manifest(root)) == SPLITS


@pytest.mark.parametrize("use_lists", [False, True])
def test_table_beside_class_directories_gives_the_splits(tmp_path, use_lists):
    write_class_images(tmp_path, 3, ["healthy"])
    expected = {"0-0x.jpg": "test", "0-1x.jpg": "val", "0-2x.jpg": "train"}
    for name, split in expected.items():
        with (tmp_path / (f"{split}.txt" if use_lists else "info.csv")).open("a") as file:
            file.write(f"healthy/{name} 0\n" if use_lists else f"{name},{split}\n")
    assert get_splits_by_name(build_manifest(tmp_path)) == expected


def test_unknown_split_values_are_errors_unless_the_column_is_ignored(root):
    text = "file,label,set\n001,healthy,A\n002,healthy,B\né c,healthy,B"
    with pytest.raises(UserError, match="row 2: 'A' in 'set' is not train, val or test"):
        load_table(root, text)
    assert {r.user_split for r in load_table(root, text, split_column="none").records} == {None}


@pytest.mark.parametrize(
    ("parameter", "text", "expected"),
    [
        ("label_column", "file,diagnosis,true label\n001,healthy,mold", (3, None)),
        ("label_column", "file,diagnosis,true label\n001,0,1", None),
        ("split_column", "file,label,diagnosis,true label\n001,mold,train,test", (3, "test")),
    ],
)
def test_two_possible_columns_are_named_and_selectable(root, parameter, text, expected):
    with pytest.raises(UserError, match=f"'diagnosis' and 'true label'. Set {parameter}"):
        load_table(root, text)
    if expected:
        options = {"label_column": "label", parameter: "True Label"}
        (record,) = load_table(root, text, **options).records
        assert (record.label, record.user_split) == expected


def test_columns_are_selected_by_number_and_unknown_ones_are_errors(root):
    assert load_table(root, "001,healthy,mold", label_column=3).records[0].label == 3
    with pytest.raises(UserError, match="label_column='truth' is not a column"):
        load_table(root, "001,healthy,mold", label_column="truth")


def test_crop_column_and_missing_rows_are_listed(root):
    manifest = load_table(root, "file,crop,label\n001,Tomato,healthy\n002,Potato,healthy")
    assert get_classes_by_name(manifest) == {"001.jpg": "healthy"}
    assert "potato_healthy" in manifest.format_summary()
    assert "é c.PNG: no row" in manifest.format_summary()


def test_every_invalid_row_is_named(root):
    save_image(root / "more/002.jpg")
    text = "gone.jpg,healthy\n001,healthy\n002.jpg,healthy\né c,\n001.jpg,mold\né c,blight"
    with pytest.raises(UserError) as error:
        load_table(root, text)
    for expected in (
        "row 1: 'gone.jpg' matches no image",
        f"row 3: '002.jpg' matches 2 images, such as {root / 'images/002.jpg'} and",
        "row 4: 'é c' has no label",
        "row 5: '001.jpg' has another label",
        "row 6: the label 'blight'",
    ):
        assert expected in str(error.value)


def test_lookup_work_does_not_grow_with_repeated_names(tmp_path, monkeypatch):
    paths = [tmp_path / f"plot{number}/1.jpg" for number in range(300)]
    image_lookup, calls = lookup.ImageLookup(tmp_path, paths), []
    monkeypatch.setattr(lookup, "normalize_text", lambda text: calls.append(text) or text)
    assert [image_lookup.find_matches(f"plot{n}/1.jpg") for n in range(300)] == [[p] for p in paths]
    assert len(calls) == 300
    assert image_lookup.filter_matches("1.jpg", ["plot7"]) == {paths[7]}
