import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Test processes run in parallel.
os.environ["HF_HUB_OFFLINE"] = "1"

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from tiny import train_tiny_model

from mmpretrain_mambacnn.data.synthetic.leaves import write_synthetic_leaves
from mmpretrain_mambacnn.ops import set_backend


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """Point the cache and the download mirror at temporary directories."""
    directory = tmp_path_factory.mktemp("environment")
    os.environ["MAMBACNN_CACHE"] = str(directory / "cache")
    os.environ["MAMBACNN_DATA_MIRROR"] = (directory / "missing_mirror").as_uri()


@pytest.fixture(autouse=True)
def reset_backend():
    """Restore the default scan backend after each test."""
    yield
    set_backend("auto")


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """Return a directory of 5 classes with 10 synthetic 64×64 images each."""
    return write_synthetic_leaves(tmp_path_factory.mktemp("data") / "leaves", per_class=10, size=64)


@pytest.fixture(scope="session")
def finished_work_dir(dataset_directory, tmp_path_factory):
    """Return the read-only work directory of a three-epoch run, with one epoch per phase."""
    return train_tiny_model(dataset_directory, tmp_path_factory.mktemp("run")).parent
