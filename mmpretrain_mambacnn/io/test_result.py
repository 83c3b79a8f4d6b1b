"""The test result format: one `test-TIMESTAMP.json` for each test of a checkpoint."""

from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict

from .files import compute_file_digest, read_json, validate_format_version, write_json

FORMAT_VERSION = 1


class ImagePredictions(TypedDict):
    """Columns with one entry for each tested image."""

    path: list[str]
    digest: list[str]  # The first 16 hexadecimal digits of the content hash.
    group: list[str]
    label: list[int]
    probabilities: list[list[float]]  # Shape (image_count, class_count).
    branch_weights: list[list[float] | None]  # α and β, or None for a model without fusion.


class ConditionResult(TypedDict, total=False):
    """The result on clean, corrupted or field images. `photos` needs a `TomatoLeafDataset`."""

    metrics: dict[str, Any]
    images_per_second: float
    photos: ImagePredictions


class TestResult(TypedDict):
    """The content of a result file, apart from its `format_version`."""

    checkpoint: str  # The `compute_file_digest` of the tested file.
    split: str | None
    tta: bool
    overrides: dict[str, Any]  # Model and pipeline settings that differ from the checkpoint's.
    classes: list[str]
    synthetic: bool
    cost: dict[str, int]
    conditions: dict[str, ConditionResult]  # The keys are 'clean', 'field' and corruption names.


def write_test_result(work_dir: Path, result: TestResult) -> Path:
    """Write `result` to a new file whose name sorts after earlier ones, and return its path."""
    path = work_dir / f"test-{datetime.now():%Y%m%d-%H%M%S-%f}.json"
    write_json(path, {"format_version": FORMAT_VERSION, **result}, indent=None)
    return path


def read_test_result(path: Path) -> TestResult:
    """Read one result file. Those of release 0.1.0 have no `overrides`."""
    document = read_json(path)
    validate_format_version(path, document.pop("format_version"), FORMAT_VERSION)
    return {"overrides": {}, **document}  # type: ignore[typeddict-item]


def read_standard_results(checkpoint_path: Path) -> list[TestResult]:
    """Return a checkpoint's results on the test split without TTA, oldest first.

    They are read from the checkpoint's directory, and may have `overrides`.
    """
    expected = (compute_file_digest(checkpoint_path), "test", False)
    results = map(read_test_result, sorted(checkpoint_path.parent.glob("test-[0-9]*.json")))
    return [r for r in results if (r["checkpoint"], r["split"], r["tta"]) == expected]
