import pytest

from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.reporting.output_directory import write_report_files


def test_only_an_earlier_report_is_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("user")
    write_report_files(tmp_path, {"index.html": b"old", "roc.svg": b"old"})
    write_report_files(tmp_path, {"index.html": b"new"})
    actual = {path.name: path.read_text() for path in tmp_path.glob("[!.]*")}
    assert actual == {"index.html": "new", "notes.txt": "user"}
    for name in ("index.html", "table.csv"):
        (tmp_path / name).write_text("user")
        with pytest.raises(UserError, match=f"{name} is not from an earlier report"):
            write_report_files(tmp_path, {"loss.svg": b"new", name: b"new"})
        assert (tmp_path / name).read_text() == "user"
        assert not (tmp_path / "loss.svg").exists()
    with pytest.raises(UserError, match="Cannot write the report"):
        write_report_files(tmp_path / "notes.txt", {})
