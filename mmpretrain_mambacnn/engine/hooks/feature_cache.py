"""The hook that caches the output of a frozen backbone."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from torch import Tensor, nn

from ...io.files import write_bytes
from ...models.heads import Features
from ..loops import unwrap_model


class FeatureCache:
    """A replacement for `backbone.forward` that computes each distinct image only once.

    It applies while the backbone is frozen and in evaluation mode. Each image's features are one
    half-precision file, named by a hash of the backbone's layers, its weights and the pixels.

    Args:
        backbone: A module that maps images to a tuple of tensors with the batch dimension first.
        directory: The directory of the files.
        max_bytes: The size of `directory` from which no further file is written.
    """

    def __init__(self, backbone: nn.Module, directory: Path, max_bytes: int) -> None:
        self.backbone, self.directory = backbone, directory
        self.compute_features: Callable[[Tensor], Features] = backbone.forward
        directory.mkdir(parents=True, exist_ok=True)
        self.free_bytes = max_bytes - sum(f.stat().st_size for f in directory.glob("*.safetensors"))
        self.hit_count = self.miss_count = 0
        self._backbone_hash = b""

    def __call__(self, images: Tensor) -> Features:
        """Return the features of `images`, which have shape (batch_size, 3, height, width)."""
        if self.backbone.training or any(p.requires_grad for p in self.backbone.parameters()):
            self._backbone_hash = b""
            return self.compute_features(images)
        paths = [self.get_path(image) for image in images]
        contents = {path: path.read_bytes() for path in paths if path.exists()}
        missing = {path: index for index, path in enumerate(paths) if path not in contents}
        self.hit_count += len(paths) - len(missing)
        self.miss_count += len(missing)
        outputs = self.compute_features(images[list(missing.values())]) if missing else ()
        for index, path in enumerate(missing):
            contents[path] = self.store_features(path, tuple(output[index] for output in outputs))
        rows = [safetensors.torch.load(contents[path]) for path in paths]
        keys = map(str, range(len(rows[0])))
        return tuple(torch.stack([row[key] for row in rows]).to(images) for key in keys)

    def get_path(self, image: Tensor) -> Path:
        """Return the file for the features of `image`, shape (3, height, width)."""
        if not self._backbone_hash:
            digest = hashlib.sha256(
                f"{self.backbone}{getattr(self.backbone, 'out_indices', '')}".encode()
            )
            for tensor in self.backbone.state_dict().values():
                digest.update(tensor.float().cpu().numpy().tobytes())
            self._backbone_hash = digest.digest()
        digest = hashlib.sha256(self._backbone_hash + str(image.shape).encode())
        digest.update(image.float().cpu().contiguous().numpy().data)
        return self.directory / f"{digest.hexdigest()[:32]}.safetensors"

    def store_features(self, path: Path, features: Features) -> bytes:
        """Serialize one image's `features`, and write them to `path` if there is capacity."""
        tensors = {str(index): item.half().contiguous() for index, item in enumerate(features)}
        content = safetensors.torch.save(tensors)
        if len(content) <= self.free_bytes:
            write_bytes(path, content)
            self.free_bytes -= len(content)
        return content


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Reuse the backbone's features across epochs, in phases that freeze the backbone.

    The training pipeline must repeat its outputs: use deterministic transforms, or
    `MultiViewLeafDataset`.

    Args:
        directory: Keeps the features for later runs. By default, a temporary directory is used.
        max_megabytes: The capacity of the directory. Further images are computed in every epoch.
    """

    def __init__(self, directory: str | None = None, max_megabytes: int = 8192) -> None:
        self.directory, self.max_megabytes = directory, max_megabytes

    def before_train(self, runner: Runner) -> None:
        self._temporary = TemporaryDirectory(prefix="mambacnn-features-")
        directory = Path(self.directory or self._temporary.name).expanduser()
        backbone = unwrap_model(runner.model).backbone
        self.cache = backbone.forward = FeatureCache(backbone, directory, self.max_megabytes << 20)

    def after_train(self, runner: Runner) -> None:
        cache = self.cache
        del cache.backbone.forward
        self._temporary.cleanup()
        runner.logger.info(f"Feature cache: {cache.hit_count} hits, {cache.miss_count} misses")
