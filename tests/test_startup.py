"""The command sets OpenMP's spin count before torch loads. The library changes nothing."""

import gc
import os
import subprocess
import sys

import pytest
from tiny import REPOSITORY_ROOT

from mmpretrain_mambacnn import startup

OPENMP_VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    variables = {name: value for name, value in os.environ.items() if name not in OPENMP_VARIABLES}
    monkeypatch.setattr(os, "environ", variables)
    return variables


@pytest.mark.parametrize(
    ("argv", "orig_argv", "expected"),
    [
        (["/usr/bin/mambacnn", "predict"], [], True),
        (["-m", "predict"], ["python", "-u", "-m", "mmpretrain_mambacnn", "predict"], True),
        (["-m", "mmpretrain_mambacnn"], ["python", "-m", "other", "mmpretrain_mambacnn"], False),
        (["mambacnn.py"], [], False),
        ([], [], False),
    ],
)
def test_only_the_command_is_configured(monkeypatch, argv, orig_argv, expected):
    monkeypatch.setattr(sys, "argv", argv)
    monkeypatch.setattr(sys, "orig_argv", orig_argv)
    with startup.prepare_imports():
        assert ("GOMP_SPINCOUNT" in os.environ) == expected
    gc.unfreeze()
    assert gc.isenabled()


@pytest.mark.parametrize(("user_value", "expected"), [(None, "1"), ("0", "0")])
def test_command_enables_huge_pages_before_its_imports(
    monkeypatch, environment, user_value, expected
):
    environment.pop("THP_MEM_ALLOC_ENABLE", None)
    if user_value:
        environment["THP_MEM_ALLOC_ENABLE"] = user_value
    monkeypatch.setattr(sys, "argv", ["mambacnn", "test"])
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "exists", lambda path: path.endswith("transparent_hugepage"))
        with startup.prepare_imports():
            actual = environment["THP_MEM_ALLOC_ENABLE"]
    gc.unfreeze()
    assert actual == expected


@pytest.mark.parametrize("name", OPENMP_VARIABLES)
def test_user_setting_takes_precedence(environment, name):
    environment[name] = "user value"
    expected = dict(environment)
    startup.set_openmp_defaults()
    assert environment == expected


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP prints the setting")
@pytest.mark.parametrize(
    "command", [["-m", "mmpretrain_mambacnn"], [REPOSITORY_ROOT / "tools" / "train.py"]]
)
def test_openmp_reads_the_spin_count(environment, command):
    process = subprocess.run(
        [sys.executable, *command, "--help"],
        env=dict(environment, OMP_DISPLAY_ENV="verbose"),
        capture_output=True,
        text=True,
        check=True,
    )
    assert "GOMP_SPINCOUNT = '1000'" in process.stderr
