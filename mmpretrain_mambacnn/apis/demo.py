"""Train, test and report on synthetic leaves, with no download."""

from itertools import count
from pathlib import Path

from ..data.synthetic.leaves import write_synthetic_leaves
from ..io.files import expand_user_path
from .report import report
from .test import test
from .train import train

_CONFIG_NAME = "mambacnn_synthetic"


def run_demo(parent_directory: str | Path = "work_dirs") -> Path:
    """Generate a synthetic dataset, then train, test and report a tiny model on it.

    Args:
        parent_directory: The directory in which a new work directory is created.

    Returns:
        The path of the report's page.
    """
    names = ("demo" if number == 1 else f"demo-{number}" for number in count(1))
    candidates = (expand_user_path(parent_directory) / name for name in names)
    work_dir = next(path for path in candidates if not path.exists())
    data_root = write_synthetic_leaves(work_dir / "synthetic_leaves", per_class=100)
    checkpoint = train(_CONFIG_NAME, data_root=data_root, work_dir=work_dir)
    test(_CONFIG_NAME, checkpoint, data_root=data_root, robustness=["hidden25", "shadow"])
    return report([work_dir], work_dir / "report")
