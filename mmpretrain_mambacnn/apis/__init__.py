"""The public API: one entry point for each task, named so that it does not shadow its module.

Each is imported on first use, so that prediction does not load the libraries of reports or export.
"""

from pkgutil import resolve_name
from typing import Any

_ENTRY_POINTS = {
    "Prediction": "predictor:Prediction",
    "Predictor": "predictor:Predictor",
    "check_data": "check:check_data",
    "cross_validate": "folds:cross_validate",
    "export_model": "export:export",
    "export_web_app": "export_web:export_web",
    "extract_features": "features:extract_features",
    "fit_svm_baseline": "svm:fit_svm_baseline",
    "load_config": "config:load_config",
    "load_run": "runs:load_run",
    "predict_images": "predict:predict",
    "publish_checkpoint": "publish:publish",
    "run_demo": "demo:run_demo",
    "run_trials": "compare:run_trials",
    "serve_model": "serve:serve",
    "summarise": "runs:summarise",
    "test_model": "test:test",
    "train_model": "train:train",
    "write_predictions": "predict:write_predictions",
    "write_report": "report:report",
}
__all__ = list(_ENTRY_POINTS)


def __getattr__(name: str) -> Any:
    if name not in _ENTRY_POINTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_ENTRY_POINTS[name]}")
