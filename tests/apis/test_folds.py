import pytest
from tiny import TINY_CONFIG

from mmpretrain_mambacnn.apis.folds import cross_validate
from mmpretrain_mambacnn.apis.runs import load_run
from mmpretrain_mambacnn.cli import main
from mmpretrain_mambacnn.engine.recipe import ConfigMismatchError
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.split_file import read_split_file


@pytest.mark.slow
def test_train_command_resumes_folds_and_tests_each_image_once(dataset_directory, tmp_path):
    command = ["train", TINY_CONFIG, "--folds", "2", "--epochs", "1"]
    command += ["--data-root", str(dataset_directory), "--work-dir", str(tmp_path)]
    (tmp_path / "fold-1").write_text("A file in place of the second fold's directory.")
    assert main(command) == 1
    (tmp_path / "fold-1").unlink()
    modified = (tmp_path / "fold-0" / "best.pth").stat().st_mtime_ns

    options = dict(data_root=dataset_directory, work_dir=tmp_path)
    with pytest.raises(UserError, match="already contains a cross-validation"):
        cross_validate(TINY_CONFIG, 2, epochs=1, **options)
    with pytest.raises(ConfigMismatchError):  # The folds would differ in their epochs.
        cross_validate(TINY_CONFIG, 2, resume=True, **options)
    assert main([*command, "--resume"]) == 0
    assert (tmp_path / "fold-0" / "best.pth").stat().st_mtime_ns == modified

    paths = load_run(tmp_path).conditions["clean"].paths
    assert sorted(paths) == sorted(map(str, dataset_directory.glob("*/*")))
    for index in range(2):
        split_file = read_split_file(tmp_path / f"fold-{index}" / "split.json")
        train, test = ({e.group for e in split_file.select(name)} for name in ("train", "test"))
        assert train.isdisjoint(test)
    assert "2-fold cross-validation" in (tmp_path / "report" / "index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(num_folds=1), "at least 2, not 1"),
        (dict(num_folds=2, resume=True), "nothing to resume"),
        (dict(num_folds=2, resume="last.pth"), "resumes from its work_dir"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        cross_validate(TINY_CONFIG, work_dir=tmp_path, **options)
