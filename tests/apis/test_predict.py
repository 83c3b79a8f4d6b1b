import csv
import io
import json
import os
import shutil
import subprocess
import sys
from datetime import datetime

import numpy as np
import openpyxl
import pytest
from mmpretrain import ImageClassificationInferencer, get_model, inference_model
from PIL import ExifTags, Image
from tiny import TINY_CONFIG

from mmpretrain_mambacnn.apis.predict import predict, write_predictions
from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.cli import main
from mmpretrain_mambacnn.datasets import CLASSES
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint, write_checkpoint
from mmpretrain_mambacnn.ops import get_backend, set_backend

pytestmark = pytest.mark.filterwarnings("ignore:These weights", "ignore:Skipped files")


@pytest.fixture(scope="module")
def image_path(dataset_directory):
    return min((dataset_directory / "early_blight").iterdir())


@pytest.fixture
def predictor(finished_work_dir):
    return Predictor(finished_work_dir, "cpu")


@pytest.fixture
def save_with_threshold(finished_work_dir, tmp_path):
    def save_checkpoint(threshold):
        checkpoint = read_checkpoint(finished_work_dir / "best.pth")
        checkpoint["state_dict"]["head.threshold"].fill_(threshold)
        write_checkpoint(tmp_path / "model.pth", checkpoint)
        return str(tmp_path / "model.pth")

    return save_checkpoint


@pytest.fixture
def input_directory(image_path, tmp_path, monkeypatch):
    """Change to a directory of three images, one with EXIF, and three other files."""
    (tmp_path / "in" / "row [2]").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "in")
    for name in ("=1+1.jpg", "row [2]/=1+1.jpg"):
        shutil.copy(image_path, name)
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2024:05:01 10:20:30"}
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33.0, 30.0, 36.0), 3: "E", 4: (18.0, 15.0, 0.0)}
    Image.open(image_path).save("row [2]/лист.JPG", exif=exif)
    for name in ("broken.jpg", "notes.txt", "._x.jpg"):
        (tmp_path / "in" / name).write_text("not an image")
    return tmp_path / "in"


def get_scores(prediction):
    return list(prediction.probabilities.values())


def test_files_directories_and_globs_continue_after_errors(
    input_directory, save_with_threshold, capsys
):
    paths = ["*.jpg", "row [2]", "absent.png"]
    assert main(["predict", *paths, "--model", save_with_threshold(0), "--format", "jsonl"]) == 1
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(record["path"], record["status"]) for record in records] == [
        ("=1+1.jpg", "ok"),
        ("broken.jpg", "error"),
        ("row [2]/=1+1.jpg", "ok"),
        ("row [2]/лист.JPG", "ok"),
        ("absent.png", "error"),
    ]
    record = records[0]
    assert tuple(record["probabilities"]) == CLASSES
    assert record["synthetic"]
    assert sum(record["probabilities"].values()) == pytest.approx(1)
    assert sum(record["branch_weights"].values()) == pytest.approx(1)
    assert record["label"] == max(CLASSES, key=record["probabilities"].get)
    assert "label" not in records[1]
    assert "latitude" not in records[3]


@pytest.mark.parametrize("stream_format", ["table", "csv"])
def test_uncertain_and_error_rows_name_no_class(
    stream_format, input_directory, save_with_threshold, capsys
):
    main(["predict", "*.jpg", "--model", save_with_threshold(2), "--format", stream_format])
    header, rows = capsys.readouterr().out.split("\n", 1)
    assert not any(name in rows for name in CLASSES)
    assert "closer photo" in rows
    if stream_format == "csv":
        assert header.startswith("\ufeffpath,status,diagnosis")
        cells = [row[:3] for row in csv.reader(io.StringIO(rows))]
        assert cells == [["'=1+1.jpg", "uncertain", ""], ["broken.jpg", "error", ""]]


def test_files_of_other_types_are_counted(input_directory, predictor):
    with pytest.warns(UserWarning, match="supported image type: 1, such as notes.txt"):
        assert len(list(predict(".", predictor))) == 4


def test_xlsx_has_typed_cells_and_a_summary(input_directory, save_with_threshold, capsys):
    model = save_with_threshold(0)
    assert main(["predict", ".", "--model", model, "--out", "../walk.XLSX", "--gps"]) == 1
    workbook = openpyxl.load_workbook("../walk.XLSX")
    header, *rows = workbook["Images"].values
    first, _, _, last = (dict(zip(header, row, strict=True)) for row in rows)
    (expected,) = predict(last["path"], model)
    assert (first["path"], workbook["Images"]["A2"].data_type) == ("=1+1.jpg", "s")
    assert (last["directory"], last["diagnosis"]) == ("row [2]", expected.label)
    assert last["capture_time"] == datetime(2024, 5, 1, 10, 20, 30)
    assert (last["latitude"], last["longitude"]) == (-33.51, 18.25)
    assert last["confidence"] == pytest.approx(max(get_scores(expected)), abs=1e-4)
    header, *rows = workbook["Summary"].values
    indices = [header.index(name) for name in ("directory", "images", expected.label, "error")]
    assert [[row[index] for index in indices] for row in rows] == [
        [".", 2, 1, 1],
        ["row [2]", 2, 2, 0],
        ["(all)", 4, 3, 1],
    ]
    assert "(all)" in capsys.readouterr().out


@pytest.mark.parametrize("gps", [False, True])
def test_csv_and_jsonl_have_positions_only_on_request(input_directory, predictor, gps):
    predictions = list(predict("row [2]", predictor))
    write_predictions("walk.csv", predictions, gps=gps)
    write_predictions("walk.jsonl", predictions, gps=gps)
    _, row = csv.DictReader((input_directory / "walk.csv").read_text("utf-8-sig").splitlines())
    record = json.loads((input_directory / "walk.jsonl").read_text().splitlines()[1])
    assert row["capture_time"] == "2024-05-01 10:20:30"
    assert record["capture_time"] == "2024-05-01T10:20:30"
    assert row.get("latitude") == ("-33.51" if gps else None)
    assert record.get("latitude") == (-33.51 if gps else None)
    assert "row [2],2," in (input_directory / "walk.summary.csv").read_text("utf-8")


def test_unknown_output_suffix_is_rejected(image_path, capsys):
    assert main(["predict", str(image_path), "--out", str(image_path)]) == 1
    assert "must end in .csv, .jsonl, .xlsx" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_full_disk_is_an_error_without_traceback(image_path, finished_work_dir):
    arguments = ["predict", image_path, "--model", finished_work_dir, "--format", "csv"]
    with open("/dev/full", "w") as device:
        command = [sys.executable, "-m", "mmpretrain_mambacnn", *arguments]
        process = subprocess.run(command, stdout=device, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1
    assert process.stderr.endswith("Cannot write the predictions: No space left on device.\n")


def test_images_in_memory_equal_their_file(image_path, predictor):
    image = Image.open(image_path)
    array = np.array(Image.open(image_path))
    expected = predictor(image_path)
    np.testing.assert_array_equal(predictor.load_image(array), array)
    mixed = [image, array, io.BytesIO(image_path.read_bytes()), str(image_path), image]
    for images, count in ((mixed, 5), (np.stack([array] * 2), 2), (array, 1), (image, 1)):
        called = predictor(images) if count > 1 else [predictor(images)]
        for predictions in (called, list(predict(images, predictor))):
            assert len(predictions) == count
            assert predictions[0].path == "<image 0>"
            for prediction in predictions:
                assert get_scores(prediction) == pytest.approx(get_scores(expected), abs=1e-6)


def test_invalid_images_in_memory_are_errors(predictor):
    prediction = predictor(np.zeros((8, 8, 3)))
    assert prediction.status == "error"
    assert "not float64" in prediction.message
    with pytest.raises(UserError, match="is of type int"):
        predictor([1, 2])
    assert predictor([]) == []


def test_backend_of_the_user_is_kept(image_path, predictor):
    backends = []
    predictor.model.register_forward_pre_hook(lambda *_: backends.append(get_backend()))
    set_backend("reference")
    list(predict(image_path, predictor))
    assert [*backends, get_backend()] == ["reference", "reference"]


def test_non_finite_output_is_an_error(image_path, predictor):
    predictor.model.classifier.head.temperature.fill_(0)
    record = predictor(image_path).as_record()
    assert record["status"] == "error"
    json.dumps(record, allow_nan=False)


def test_mmpretrain_inferencer_agrees(finished_work_dir, predictor, image_path):
    model = get_model(TINY_CONFIG, pretrained=str(finished_work_dir / "best.pth"))
    (expected,) = ImageClassificationInferencer(model)(str(image_path))
    actual = predictor(image_path)
    assert actual.label == expected["pred_class"]
    np.testing.assert_allclose(get_scores(actual), expected["pred_scores"], atol=1e-5)


def test_five_class_zoo_model_rotates_images_and_abstains(image_path, tmp_path):
    name = "mamba-cnn_1xb32_field-tomato5"
    upright, exif = Image.open(image_path).resize((300, 200)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.save(tmp_path / "a.png")
    upright.rotate(90, expand=True).save(tmp_path / "b.png", exif=exif)
    Image.new("RGB", (300, 200), "skyblue").save(tmp_path / "c.png")
    first, rotated, sky = predict(tmp_path, name)
    assert get_scores(rotated) == pytest.approx(get_scores(first), abs=1e-5)
    assert (sky.status, sky.reason) == ("uncertain", "low_confidence")
    expected = inference_model(name, str(tmp_path / "a.png"))["pred_scores"]
    np.testing.assert_allclose(get_scores(first), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["."], ["=1+1", "row [2]/=1+1", "row [2]/лист"]),
        (["row [2]"], ["=1+1", "лист"]),
        (["*/*.JPG"], ["row [2]/лист"]),
        (["../in/=1+1.jpg", "row [2]/=1+1.jpg", "=1+1.jpg"], ["=1+1", "row [2]/=1+1", "=1+1-2"]),
        ([np.zeros((9, 9, 3), np.uint8)], ["image_0"]),
    ],
)
def test_heat_maps_mirror_the_input_directories(input_directory, predictor, paths, expected):
    output_directory = input_directory.parent / "maps"
    predictions = predict(paths, predictor, explain=output_directory)
    actual = [prediction.explanation for prediction in predictions if prediction.explanation]
    assert actual == [f"{output_directory / name}.explained.jpg" for name in expected]
    assert {Image.open(path).size for path in actual} == {(1024, 512)}


def test_heat_maps_overwrite_nothing_and_are_not_inputs(input_directory, predictor):
    shutil.copy("=1+1.jpg", "=1+1.explained.jpg")
    contents = {path: path.read_bytes() for path in input_directory.rglob("*.*")}
    assert len(list(predict(".", predictor, explain="."))) == 4
    assert all(path.read_bytes() == content for path, content in contents.items())
    assert (input_directory / "=1+1-2.explained.jpg").is_file()


def test_heat_map_flags_select_the_saved_array(image_path, finished_work_dir, predictor, tmp_path):
    flags = ["--explain-class", "leaf_mold", "--explain-branch", "mamba", "--explain-arrays"]
    arguments = [image_path, "--model", finished_work_dir, "--explain", tmp_path, *flags]
    assert main(["predict", *map(str, arguments)]) == 0
    actual = np.load(tmp_path / f"{image_path.stem}.explained.npy")
    expected = predictor.compute_heat_map(image_path, "leaf_mold", "mamba")
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    for options in (("leaf_mold", "cnn"), ("healthy", "mamba")):
        assert not np.allclose(actual, predictor.compute_heat_map(image_path, *options))
    with pytest.raises(UserError, match="must be one of healthy"):
        predictor.compute_heat_map(image_path, "rust")
