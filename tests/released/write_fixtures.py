"""Write the fixtures into the working directory. It runs only on release 0.1.0: see README.md."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

from mmpretrain_mambacnn.datasets.synthetic import write_synthetic_leaves
from PIL import Image

from mmpretrain_mambacnn.apis.predict import predict
from mmpretrain_mambacnn.cli import main
from mmpretrain_mambacnn.engine import RunHistoryHook

OPTIONS = "--data-root leaves --device cpu --precision fp32"
TRAIN = f"train mambacnn_synthetic --epochs 30 {OPTIONS}"


def run_command(command, expected_status=0):
    assert main(command.split()) == expected_status


def interrupt_epoch_24(hook, runner, batch_idx, **_):
    if (runner.epoch, batch_idx) == (23, 1):
        raise KeyboardInterrupt


def predict_probabilities(model):
    return {Path(p.path).name: p.probabilities for p in predict("images", model)}


write_synthetic_leaves(Path("leaves"), per_class=10, size=64)
Path("images").mkdir()
for directory in sorted(write_synthetic_leaves(Path("large"), per_class=1, size=256).glob("*/")):
    if directory.is_dir():
        image = Image.open(next(directory.iterdir())).crop((0, 16, 256, 240))
        image.save(f"images/{directory.name}.png")

with patch.object(RunHistoryHook, "before_train_iter", interrupt_epoch_24):
    run_command(f"{TRAIN} --work-dir run", expected_status=130)
run_command(f"test mambacnn_synthetic run/best.pth {OPTIONS} --robustness blur hidden25")
run_command("publish run published.pth")
run_command("export model.onnx --model run")
run_command(f"{TRAIN} --work-dir uninterrupted")

models = ("run", "published.pth", "mamba-cnn_1xb32_field-tomato5")
expected = dict(
    probabilities={model: predict_probabilities(model) for model in models},
    uninterrupted_history=json.loads(Path("uninterrupted/history.json").read_text()),
)
Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
for directory in ("large", "uninterrupted", *Path("run").glob("2*_*")):
    shutil.rmtree(directory)
Path("run/.lock").unlink(missing_ok=True)
for path in (Path("run/last_checkpoint"), *Path("run").glob("test-*.json")):
    path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
