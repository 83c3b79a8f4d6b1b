"""Invalid arguments give an error message and exit status 1, without a traceback."""

import pytest
from tiny import REPOSITORY_ROOT, TINY_CONFIG

from mmpretrain_mambacnn.cli import main

RUN = str(REPOSITORY_ROOT / "tests" / "released" / "fixtures" / "run")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nonesuch"], "Packaged ones"),
        (["train", TINY_CONFIG, "--data-root", "absent"], "absent"),
        (["train", TINY_CONFIG, "--epochs", "0"], "at least 1"),
        (["train", TINY_CONFIG, "--backend", "mamba_ssm"], "mamba_ssm"),
        (["test", TINY_CONFIG], "needs a checkpoint"),
        (["test", TINY_CONFIG, "absent.pth"], "no checkpoint"),
        (["test", "resnet50_1xb32_plantvillage-tomato5"], "The zoo has weights for"),
        (["test", RUN, "--robustness", "fog"], "fog"),
        (["test", RUN, "--out", "a.json"], "must end in"),
        (["test", RUN, "--out", "file/a.pkl"], "file is not a"),
        (["export", "file/a.onnx"], "file is not a"),
        (["publish", RUN, "file"], "already exists"),
        (["predict", "a.jpg", "--model", "~typo/best.pth"], "~typo"),
        (["data", "check", "~typo/images"], "~typo"),
        (["data", "download", "plantdoc"], "github.com"),
        (["report", "~typo/run"], "~typo"),
        (["report", "."], "no run"),
    ],
)
def test_invalid_argument_is_named(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
