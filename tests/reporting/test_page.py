import base64
import csv
import io
import re

import numpy as np
import pytest
from fake_runs import CLASSES, write_result, write_run
from PIL import ExifTags, Image

from mmpretrain_mambacnn.apis.report import report
from mmpretrain_mambacnn.cli import main
from mmpretrain_mambacnn.io.feature_file import FeatureFile, write_feature_file

UNSAFE_NAME = "=a_b<i>$&"


def read_csv_rows(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """The report of a model with two seeds, at 90% and 80%, and of one at 100%."""
    root = tmp_path_factory.mktemp("report")
    runs, weights = root / "runs", dict(clean=0.3, blur=0.8)
    errors = {"clean": range(12), "blur": range(60)}
    write_result(write_run(runs / "a0"), errors, mamba_weights=weights)
    write_result(write_run(runs / "a1", seed=1), {"clean": range(24)}, mamba_weights=weights)
    write_result(write_run(runs / "b", UNSAFE_NAME), {"clean": ()})
    zeroed = {"model.neck.disabled_branch": "cnn"}
    write_result(runs / "a0", {"clean": range(48)}, overrides=zeroed)
    labels = [*CLASSES, ""] * 5
    features = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    feature_file = FeatureFile(features, [""] * 20, labels, list(CLASSES))
    write_feature_file(runs / "a1" / "features.npz", feature_file)
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    (runs / "images").mkdir()
    Image.new("RGB", (600, 300), "green").save(runs / "images/11.jpg", exif=exif, comment="farm")
    options = ["--out", str(root / "out"), "--class-name", "late_blight", "P. infestans"]
    assert main(["report", str(runs), *options]) == 0
    return root / "out"


def test_tables_have_the_mean_and_std_over_seeds(report_directory):
    first, second = read_csv_rows(report_directory / "table.csv")
    assert (first["Seeds"], first["Top-1 mean"], first["Top-1 spread"]) == ("2", "85.0", "7.0711")
    assert (first["blur mean"], first["blur seeds"], second["blur mean"]) == ("50.0", "1", "")
    assert r"$85.00 \pm 7.07$" in (report_directory / "table.tex").read_text()
    assert "<b>15.00</b>" in (report_directory / "index.html").read_text("utf-8")


def test_p_values_are_in_the_csv_and_the_latex(report_directory):
    (row,) = read_csv_rows(report_directory / "differences.csv")
    assert (row["Baseline"], row["Difference mean"]) == ("net", "15.0")
    # The second model is better on six groups, and equal on the others.
    assert float(row["p"]) == float(row["Holm p"]) == 2 * 0.5**6
    assert [r["Holm p"] for r in read_csv_rows(report_directory / "table.csv")] == ["", row["p"]]
    for name in ("table.tex", "differences.tex"):
        assert "& 0.031 & 0.031 \\\\\n\\bottomrule" in (report_directory / name).read_text()


def test_classes_have_display_names_precision_and_recall(report_directory):
    rows = read_csv_rows(report_directory / "per-class.csv")[:3]
    assert [row["Class"] for row in rows] == ["Healthy", "Early blight", "P. infestans"]
    assert (rows[0]["Precision mean"], rows[0]["Recall mean"]) == ("85.0", "85.0")
    assert read_csv_rows(report_directory / "confusion.csv")[0]["Predicted: Early blight"] == "12"
    legend = re.findall(
        r">([^<]+)</text>", (report_directory / "embeddings.svg").read_text("utf-8")
    )
    assert legend[-4:] == ["Healthy", "Early blight", "P. infestans", "No label"]


def test_branch_table_has_the_weight_and_the_zeroed_score_by_condition(report_directory):
    titles = ("Condition", "Mamba weight", "Top-1 mean", "Top-1 without CNN mean")
    actual = [[row[t] for t in titles] for row in read_csv_rows(report_directory / "branches.csv")]
    assert actual == [["Clean", "0.3", "85.0", "60.0"], ["Blur", "0.8", "50.0", ""]]


def test_names_are_escaped_in_every_format(report_directory):
    assert read_csv_rows(report_directory / "table.csv")[1]["Model"] == f"'{UNSAFE_NAME}"
    latex = (report_directory / "table.tex").read_text()
    assert r"=a\_b\textless{}i\textgreater{}\$\& & 1" in latex
    assert "<i>" not in (report_directory / "index.html").read_text("utf-8")


def test_page_is_self_contained_and_has_no_paths(report_directory):
    page = (report_directory / "index.html").read_text("utf-8")
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert "ynthetic" not in page
    for path in report_directory.iterdir():
        assert bytes(report_directory.parent) not in path.read_bytes()
        assert path.suffix != ".svg" or base64.b64encode(path.read_bytes()).decode() in page


def test_misclassifications_are_sorted_and_have_no_metadata(report_directory):
    page = (report_directory / "index.html").read_text("utf-8")
    assert re.findall(r"<small>(\d+)\.jpg", page) == ["11", "7", "3"]
    assert page.count("Image not found") == 2
    (encoded,) = re.findall(r'image/jpeg;base64,([^"]+)', page)
    thumbnail = Image.open(io.BytesIO(base64.b64decode(encoded)))
    assert thumbnail.size == (224, 112)
    assert not thumbnail.getexif()
    assert "comment" not in thumbnail.info


def test_one_synthetic_epoch_without_validation_is_reported(tmp_path):
    classes = [f"class{index}" for index in range(10)]  # Seven have no test images.
    options = dict(classes=classes, synthetic=True, phases=["joint"], splits={"val": ()})
    work_dir = write_result(write_run(tmp_path / "run", **options), {"clean": ()})
    directory = report([work_dir], tmp_path / "out").parent
    stems = {path.stem for path in directory.glob("*.svg")}
    assert stems == {"loss", "per-class", "confusion", "roc"}
    for name in ("index.html", "table.csv", "table.tex", *(f"{stem}.svg" for stem in stems)):
        text = (directory / name).read_text("utf-8")
        assert "synthetic" in text
        assert not re.search(r"[ >,]nan\b", text)
