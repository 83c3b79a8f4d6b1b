"""The import paths, arguments and registered names that release 0.1.0 documents."""

import inspect
from pkgutil import resolve_name

import pytest
from tiny import run_python

from mmpretrain_mambacnn.zoo import find_config

PARAMETERS = {
    "apis.train:train": "config epochs resume validate auto_scale_lr",
    "apis.test:test": "config checkpoint split robustness field_root tta out out_item",
    "apis.predict:predict": "model explain batch_size",
    "apis.predictor:Predictor": "model device precision",
    "apis.check:check_data": "data_root",
    "apis.report:report": "",
    "apis.runs:load_run": "",
    "apis.runs:summarise": "",
    "engine.phases:Phase": "name share lr final_lr curve weight_decay loss freeze_mamba",
    "evaluation.cost:count_cost": "model",
    "ops:selective_scan": "u delta A B C D discretization z delta_bias delta_softplus reverse",
    "ops:set_backend": "",
}
REGISTERED_NAMES = {
    "MODELS": "MambaCNN VisionMamba TimmFeatures DynamicFusion CalibratedClsHead FieldClsHead "
    "SoftmaxFocalLoss",
    "BATCH_AUGMENTS": "MambaMix",
    "HOOKS": "PhaseSchedulerHook CalibrationHook",
    "DATASETS": "TomatoLeafDataset MixedLeafDataset",
    "TRANSFORMS": "LoadPhoto ResizeFrame RandomRotateScale",
    "METRICS": "LeafMetric",
    "RUNNERS": "MambaRunner",
}


@pytest.mark.parametrize("path", PARAMETERS)
def test_import_path_keeps_its_parameters(path):
    parameters = inspect.signature(resolve_name(f"mmpretrain_mambacnn.{path}")).parameters
    assert set(PARAMETERS[path].split()) <= parameters.keys()


@pytest.mark.slow
def test_package_import_registers_documented_names():
    script = f"""
import mmpretrain_mambacnn
from mmpretrain import registry

for registry_name, names in {REGISTERED_NAMES!r}.items():
    for name in names.split():
        assert getattr(registry, registry_name).get(name), name
"""
    run_python("-c", script)


@pytest.mark.parametrize(
    "name",
    ["mambacnn_tomato", "mambacnn_synthetic", "mambacnn_tomato_adapt", "mambacnn_tomato_field"],
)
def test_packaged_config_keeps_its_name(name):
    assert find_config(name).name == f"{name}.py"
