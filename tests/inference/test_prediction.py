import csv
import io
import os

import openpyxl.utils.escape
import pytest
import torch

from mmpretrain_mambacnn.apis.predict import write_predictions
from mmpretrain_mambacnn.inference.prediction import ADVICE, build_prediction
from mmpretrain_mambacnn.inference.writers import write_stream
from mmpretrain_mambacnn.models.outputs import UNCERTAINTY_REASONS, ClassifierOutput

CLASSES = ("healthy", "septoria_leaf_spot", "bacterial_spot")


def create_prediction(probabilities, reason="none", box=(0, 0, 1, 1), path="a.jpg"):
    reason_index = torch.tensor([UNCERTAINTY_REASONS.index(reason)])
    output = ClassifierOutput(
        torch.tensor([probabilities]), reason_index > 0, reason_index, torch.tensor([box])
    )
    return build_prediction(output, 0, path, CLASSES, synthetic=False)


def format_predictions(predictions, stream_format):
    stream = io.StringIO()
    write_stream(iter(predictions), CLASSES, stream, stream_format, gps=False)
    return stream.getvalue()


def test_diagnosis_has_evidence_and_look_alike():
    prediction = create_prediction([0.0, 0.75, 0.125], box=(0.5, 0.0, 1.0, 0.25))
    assert prediction.as_record() == dict(
        path="a.jpg",
        status="ok",
        label="septoria_leaf_spot",
        probabilities=dict(healthy=0, septoria_leaf_spot=0.75, bacterial_spot=0.125),
        message="It can be confused with bacterial spot.",
        evidence_box=(0.5, 0, 1, 0.25),
        look_alike="bacterial_spot",
    )
    table = format_predictions([prediction], "table")
    assert "75.0%  a.jpg  (evidence: top right; look-alike: bacterial_spot)" in table


def test_healthy_has_no_evidence_or_note():
    record = create_prediction([0.9, 0.0, 0.0]).as_record()
    assert record.keys() == {"path", "status", "label", "probabilities"}


@pytest.mark.parametrize("reason", UNCERTAINTY_REASONS[1:])
def test_uncertain_states_its_reason_and_no_class(reason):
    prediction = create_prediction([0.0, 0.3, 0.2], reason, box=(0.5, 0.0, 1.0, 0.25))
    assert (prediction.status, prediction.reason) == ("uncertain", reason)
    assert prediction.confidence is prediction.evidence_box is None
    for stream_format in ("table", "csv"):
        _, rows = format_predictions([prediction], stream_format).split("\n", 1)
        assert ADVICE[reason] in rows
        assert "septoria" not in rows
        assert "bacterial" not in rows


def test_uncertain_rows_are_ranked_by_disease_probability(tmp_path):
    predictions = [
        create_prediction([0.5, 0.3, 0.2], "low_confidence"),
        create_prediction([0.0, 1.0, 0.0]),
        create_prediction([0.0, 0.1, 0.0], "unknown_condition"),
        create_prediction([0.2, 0.4, 0.4], "similar_conditions"),
    ]
    write_predictions(tmp_path / "a.csv", predictions)
    rows = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert [row["review_rank"] for row in rows] == ["2", "", "3", "1"]


@pytest.mark.parametrize(
    "directory", ["=1+1", "@a", "-1", "007", "1-2", "http://a", "{=1}", "a\x1b\nb", "\udcff"]
)
def test_names_stay_text(tmp_path, directory):
    predictions = [create_prediction([0.9, 0.0, 0.0], path=os.path.join(directory, "a.jpg"))]
    expected = directory.replace("\udcff", "\\udcff")
    write_predictions(tmp_path / "a.xlsx", predictions)
    workbook = openpyxl.load_workbook(tmp_path / "a.xlsx")
    for cell in (workbook["Images"]["E2"], workbook["Summary"]["A2"]):
        assert (cell.data_type, cell.hyperlink) == ("s", None)
        assert openpyxl.utils.escape.unescape(cell.value) == expected
    write_predictions(tmp_path / "a.csv", predictions)
    with open(tmp_path / "a.csv", encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["directory"] == ("'" if directory[0] in "=@-" else "") + expected
    table = format_predictions(predictions, "table")
    assert [line.isprintable() for line in table.splitlines()] == [True, True]
