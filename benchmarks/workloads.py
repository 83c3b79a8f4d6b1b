"""The work that speed.py times. Each function repeats one step, and calls `end_step` after it.

`name` is the implementation: this package if it starts with "ours", and otherwise a peer. These
functions also run against the released package, so they use only names that it has too.
"""

import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path

import peers
import timm
import torch
from torch import Tensor, nn

EndStep = Callable[[], None]
COMMAND = [sys.executable, "-m", "mmpretrain_mambacnn"]
TRAINED_MODEL = "mamba-cnn_1xb32_field-tomato5"


def apply_tuning() -> bool:
    """Apply the package's allocator setting, and return whether it would use bf16."""
    from mmpretrain_mambacnn.engine import runtime

    runtime.keep_freed_memory()
    return runtime.has_fast_bf16(torch.device("cpu"))


def build_peer(name: str) -> nn.Module:
    if "hybrid" in name:
        return peers.StockHybrid()
    return timm.create_model(name.partition(",")[0], num_classes=5)


def run_scan(name: str, end_step: EndStep, batch: int, length: int, state: int) -> None:
    """Run forward and backward on 512 channels. The peers have only the cheaper Euler form."""
    scan: Callable[..., Tensor] = peers.run_loop_scan if "loop" in name else peers.run_mambapy_scan
    if name.startswith("ours"):
        from mmpretrain_mambacnn.ops import selective_scan as scan
    shape = batch, length, 512
    A = -torch.arange(1.0, state + 1).repeat(512, 1)
    B, C = (torch.randn(batch, length, state) for _ in range(2))
    tensors = torch.randn(shape), torch.rand(shape) / 10, A, B, C, torch.ones(512)
    inputs, grad = [tensor.requires_grad_() for tensor in tensors], torch.randn(shape)
    while True:
        torch.autograd.grad(scan(*inputs), inputs, grad)
        end_step()


def run_training(name: str, end_step: EndStep, batch: int, size: int, data_root: str) -> None:
    """Run the `train` command in the joint phase. A peer trains on tensors that are in memory."""
    if name.startswith("ours"):
        return _run_train_command(end_step, batch, size, data_root)
    from lion_pytorch import Lion

    model, images = build_peer(name), torch.randn(batch, 3, size, size)
    use_bf16 = "tuned" in name and apply_tuning()
    if "tuned" in name:
        model, images = (x.to(memory_format=torch.channels_last) for x in (model, images))
    if use_bf16:
        peers.keep_depthwise_in_fp32(model)
    optimizer, labels = Lion(model.parameters()), torch.randint(5, (batch,))
    while True:
        with torch.autocast("cpu", enabled=use_bf16):
            loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        end_step()


def _run_train_command(end_step: EndStep, batch: int, size: int, data_root: str) -> None:
    from mmengine.hooks import Hook
    from mmpretrain.registry import HOOKS

    from mmpretrain_mambacnn.cli import main

    @HOOKS.register_module(force=True)
    class EndStepHook(Hook):
        def after_train_iter(self, *_: object, **__: object) -> None:
            end_step()

    cfg_options = [
        "default_hooks.end_step.type=EndStepHook",
        "model.backbone.cnn.pretrained=False",
        f"train_dataloader.batch_size={batch}",
        f"train_dataloader.dataset.pipeline.1.size={size}",
        "log_level=ERROR",
    ]
    with tempfile.TemporaryDirectory() as work_dir:
        options = ["--epochs", "1", "--data-root", data_root, "--work-dir", work_dir]
        main(["train", "mambacnn_tomato", *options, "--cfg-options", *cfg_options])


def run_inference(name: str, end_step: EndStep, batch: int, size: int) -> None:
    if name.startswith("ours"):
        from mmpretrain import get_model

        model = get_model("mamba-cnn_1xb32_plantvillage-tomato5")
    else:
        model = build_peer(name).eval()
    images, use_bf16 = torch.randn(batch, 3, size, size), name.startswith("ours") and apply_tuning()
    with torch.no_grad(), torch.autocast("cpu", enabled=use_bf16):
        while True:
            model(images)
            end_step()


def run_backbone(name: str, end_step: EndStep, model_name: str, batch: int, training: bool) -> None:
    """Run a timm model in fp32, as `TimmFeatures` or as it is. Training adds the backward pass."""
    if name.startswith("ours"):
        from mmpretrain_mambacnn.models import TimmFeatures

        model = TimmFeatures(model_name, pretrained=False).train(training)
        extract_features = model
    else:
        model = timm.create_model(model_name, num_classes=0).train(training)
        extract_features = model.forward_features
    images = torch.randn(batch, 3, 224, 224)
    with torch.set_grad_enabled(training):
        while True:
            features = extract_features(images)
            if training:
                (
                    features[0] if isinstance(features, tuple) else features
                ).square().mean().backward()
                model.zero_grad()
            end_step()


def run_predict(name: str, end_step: EndStep, image_path: str) -> None:
    """Classify one file, with the model already loaded."""
    from mmpretrain_mambacnn.apis.predict import predict
    from mmpretrain_mambacnn.apis.predictor import Predictor

    predictor = Predictor(TRAINED_MODEL)
    while True:
        list(predict(image_path, predictor))
        end_step()


def run_server(name: str, end_step: EndStep, image_path: str) -> None:
    """Send one request at a time to the `serve` command."""
    content = Path(image_path).read_bytes()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [*COMMAND, "serve", "--model", TRAINED_MODEL, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = re.findall(r"http://[\w.]+:(\d+)", server.stdout.readline())[0]
            while True:
                with opener.open(f"http://127.0.0.1:{port}/api/predict", content) as response:
                    response.read()
                end_step()
        finally:
            server.terminate()


def run_command(name: str, end_step: EndStep, image_path: str) -> None:
    """Run the whole `predict` command on one file. The peer only imports mmpretrain's models."""
    command = [sys.executable, "-c", "import mmpretrain.models"]
    if name.startswith("ours"):
        command = [*COMMAND, "predict", image_path, "--model", TRAINED_MODEL]
    while True:
        subprocess.run(command, capture_output=True, check=True)
        end_step()


def run_zoo_model(name: str, end_step: EndStep, batch: int, config: str) -> None:
    """Run inference with the model of a packaged config."""
    from mmpretrain import get_model

    from mmpretrain_mambacnn.zoo import find_config

    model, images = get_model(str(find_config(config))), torch.randn(batch, 3, 224, 224)
    with torch.no_grad():
        while True:
            model(images)
            end_step()
