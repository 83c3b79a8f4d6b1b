"""Write a checkpoint for distribution."""

from pathlib import Path

from torch import Tensor

from ..data.dedup.leakage import upgrade_training_record
from ..engine.stored_model import get_stored_config
from ..errors import UserError
from ..io.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from ..io.files import expand_user_path
from ..zoo import find_checkpoint

_TRAINING_STATE_KEYS = ("iter", "recipe", "history", "inherited", "hook_state", "packaged_hash")


def publish(checkpoint: str | Path, out: str | Path) -> None:
    """Copy a checkpoint in half precision, without training state or image thumbnails.

    Args:
        checkpoint: A checkpoint file, a work directory or a zoo name.
        out: The output file, which must not exist.
    """
    out = expand_user_path(out)
    if out.exists():
        raise UserError(f"{out} already exists. Name another file.")
    stored = read_checkpoint(find_checkpoint(checkpoint))
    get_stored_config(stored, "model", checkpoint)  # Raises if the copy could not predict.
    meta = {key: value for key, value in stored["meta"].items() if key not in _TRAINING_STATE_KEYS}
    if meta.get("trained_on"):
        meta["trained_on"] = upgrade_training_record(meta["trained_on"])
    weights = {name: _convert_to_half(value) for name, value in stored["state_dict"].items()}
    write_checkpoint(out, Checkpoint(meta=meta, state_dict=weights))


def _convert_to_half(value: Tensor) -> Tensor:
    # Vectors are a small fraction of the size, and variances need the range of float32.
    is_convertible = value.ndim > 1 and value.is_floating_point() and value.half().isfinite().all()
    return value.half() if is_convertible else value
