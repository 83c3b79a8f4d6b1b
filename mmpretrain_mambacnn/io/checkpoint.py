"""The checkpoint format: a `torch.save` archive of tensors and built-in types."""

import hashlib
import io
import zipfile
from pathlib import Path
from typing import Any, TypedDict, cast

import torch
from torch import Tensor

from ..errors import UserError
from .files import expand_user_path, prepare_output_path, validate_format_version, write_bytes

FORMAT_VERSION = 1
SYNTHETIC_WARNING = (
    "These weights were trained on synthetic leaves. They show that the software runs, "
    "and say nothing about real plants."
)


class Checkpoint(TypedDict, total=False):
    """A checkpoint. Only `meta` and `state_dict` are always present.

    `meta` is open, because hooks and other libraries add to it. This package writes:

    - `format_version`, and `name`, the stem of the config's file name.
    - `model` and `test_pipeline`: the configs that inference is built from.
    - `dataset_meta`: `classes` in label order, and `synthetic`, which is a top-level key too.
    - `trained_on`: the record of the training images (see `data.dedup.leakage`).
    - `epoch`, `iter`, `seed`, and `variant`, a hash of the recipe without the seed.
    - For resuming: `recipe`, `history`, `hook_state`, and `inherited`, the `trained_on` of the
      initial checkpoint.
    """

    meta: dict[str, Any]
    state_dict: dict[str, Tensor]
    ema_state_dict: dict[str, Tensor]
    gradients: dict[str, Tensor]
    optimizer: dict[str, Any]
    param_schedulers: list[dict[str, Any]]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` atomically, with the current `format_version`."""
    checkpoint["meta"]["format_version"] = FORMAT_VERSION
    # Serialized in memory first, because torch reports a full disk as an internal error.
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    write_bytes(path, buffer.getbuffer())


def read_checkpoint(source: str | Path) -> Checkpoint:
    """Read a checkpoint without executing code from it.

    Args:
        source: The path or URL of a checkpoint of this package or mmengine, or of a state dict.

    Returns:
        The checkpoint, with its tensors on the CPU.

    Raises:
        UserError: If the file is unreadable, fails its CRC, or has non-finite weights.
    """
    try:
        path = _download_file(str(source)) if is_url(source) else expand_user_path(source)
        _validate_crc(path)
        content = torch.load(path, "cpu", weights_only=True)
    except OSError as error:
        raise UserError(
            f"Cannot open the checkpoint {source}: {error.strerror or error}."
        ) from error
    except zipfile.BadZipFile as error:
        raise UserError(f"{source} is damaged: {error}. Replace it with an intact copy.") from error
    except Exception as error:  # A corrupt archive or pickle can raise any exception type.
        raise UserError(
            f"{source} is damaged, is not a checkpoint, or holds objects other than tensors and "
            "built-in types, which could run code."
        ) from error
    if not isinstance(content, dict) or not isinstance(content.get("meta", {}), dict):
        raise UserError(f"{source} is not a checkpoint.")
    checkpoint = cast(Checkpoint, content if "state_dict" in content else dict(state_dict=content))
    version = checkpoint.setdefault("meta", {}).get("format_version", FORMAT_VERSION)
    validate_format_version(source, version, FORMAT_VERSION)
    if not isinstance(checkpoint["state_dict"], dict):
        raise UserError(f"{source} is not a checkpoint: its state_dict is not a dict.")
    for key, value in checkpoint["state_dict"].items():
        if isinstance(value, Tensor) and value.is_floating_point() and not value.isfinite().all():
            raise UserError(f"{source} has non-finite weights (NaN or infinity) in {key}.")
    return checkpoint


def get_checkpoint_classes(checkpoint: Checkpoint) -> tuple[str, ...]:
    """Return the class names in label order, or an empty tuple if none are stored."""
    return tuple(checkpoint["meta"].get("dataset_meta", {}).get("classes") or ())


def is_url(source: str | Path) -> bool:
    """Return whether `read_checkpoint` downloads `source`."""
    return str(source).startswith(("http://", "https://"))


def _download_file(url: str) -> Path:
    # torch's own cache key is the file name, which is `best.pth` for every run.
    name = f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.pth"
    path = prepare_output_path(Path(torch.hub.get_dir(), "checkpoints", name))
    if not path.exists():
        torch.hub.download_url_to_file(url, str(path))
    return path


def _validate_crc(path: Path) -> None:
    """Verify the archive's checksums, which `torch.load` ignores. Pre-1.6 files have none."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            # `torch.serialization.set_crc32_options(False)` writes 0 for every checksum.
            if any(entry.CRC for entry in archive.infolist()) and (name := archive.testzip()):
                raise zipfile.BadZipFile(f"{name} fails its CRC check")
