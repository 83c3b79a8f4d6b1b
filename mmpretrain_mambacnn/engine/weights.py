"""Load a checkpoint's weights into a model: all of them, or those that fine-tuning can reuse."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch.nn.functional as F
from mmengine.dist import broadcast
from mmengine.logging import print_log
from mmpretrain.models import ImageClassifier
from timm.layers import resample_abs_pos_embed, to_2tuple
from torch import Tensor, nn

from ..data.labels.classes import match_class
from ..errors import UserError
from ..io.checkpoint import Checkpoint, get_checkpoint_classes
from ..models.backbones.base import FreezableBackbone, validate_pretrained_init
from ..models.fusion import DynamicFusion

StateDict = dict[str, Tensor]


def load_weights(
    model: nn.Module, checkpoint: Checkpoint, source: str | Path, allow_unused: bool = False
) -> None:
    """Load every weight of `model`, or raise `UserError`. mmengine would only log a mismatch.

    Args:
        model: The model to load into. Position embeddings are resized to its input size.
        checkpoint: The checkpoint to load from.
        source: The checkpoint's path, for messages.
        allow_unused: Accept stored weights that the model lacks, as when it has no head.
    """
    weights, expected = _prepare_weights(model, checkpoint), model.state_dict()
    mismatched_keys = sorted(expected.keys() - _find_matching_keys(weights, expected))
    mismatched_keys += [] if allow_unused else sorted(weights.keys() - expected.keys())
    if mismatched_keys:
        raise UserError(
            f"{source} does not fit this model: {len(mismatched_keys)} weights differ, such as "
            f"{mismatched_keys[0]}. Use the config that it was trained with."
        )
    model.load_state_dict(weights, strict=not allow_unused)


def transfer_weights(
    model: ImageClassifier, checkpoint: Checkpoint, source: str | Path, classes: Sequence[str]
) -> None:
    """Load the weights that fit `model`, initialize the others, and log which are which.

    The head keeps the rows of the classes that the checkpoint also has, matched by name, and the
    rows that follow the classes, such as the unknown output. With no class in common, it is new.

    Args:
        model: The model to fine-tune, on which `init_weights` has not been called.
        checkpoint: The checkpoint that `load_from` names.
        source: The checkpoint's path, for messages.
        classes: The model's class names in label order. Empty if the dataset has none.
    """
    weights, expected = _prepare_weights(model, checkpoint), model.state_dict()
    matching_keys = _find_matching_keys(weights, expected)
    if matching_keys.isdisjoint(dict(model.backbone.named_parameters("backbone"))):
        raise UserError(
            f"load_from={source} matches no weight of this model's backbone. It has keys such as "
            f"{next(iter(weights), None)!r}, and the model has keys such as "
            f"{next(iter(expected))!r}. Load a backbone alone with its init_cfg or pretrained."
        )
    if any(not key.startswith("head.") for key in expected.keys() - matching_keys):
        validate_init_cfg(model)
        model.init_weights()  # A new submodule may have pretrained weights of its own.

    stored_classes = get_checkpoint_classes(checkpoint)
    if classes and stored_classes and model.with_head:
        weights = _match_head_rows(model, weights, stored_classes, classes)
    loaded = {key: weights[key] for key in _find_matching_keys(weights, expected)}
    loaded |= _rescale_gate(model, loaded, checkpoint)
    model.load_state_dict(loaded, strict=False)
    for tensor in model.state_dict().values():  # Each rank has initialized the new weights.
        broadcast(tensor)
    print_log(
        f"Loaded {len(loaded)} of the model's {len(expected)} tensors from {source}", "current"
    )
    for description, keys in (
        ("Newly initialized", expected.keys() - loaded.keys()),
        ("Stored but unused", weights.keys() - expected.keys()),
    ):
        if modules := sorted({".".join(key.split(".")[:2]) for key in keys}):
            print_log(f"{description}: {len(keys)} tensors in {', '.join(modules)}", "current")


def validate_init_cfg(model: nn.Module) -> None:
    """Raise `UserError` if the `Pretrained` file of any submodule matches none of its weights."""
    for module in model.modules():
        if not isinstance(module, FreezableBackbone):  # These validate theirs in `init_weights`.
            validate_pretrained_init(module)


def _find_matching_keys(weights: StateDict, expected: StateDict) -> set[str]:
    return {
        key
        for key, value in expected.items()
        if key in weights and getattr(weights[key], "shape", ()) == getattr(value, "shape", ())
    }


def _prepare_weights(model: nn.Module, checkpoint: Checkpoint) -> StateDict:
    """Return the stored weights without DDP's prefix, with position embeddings resized."""
    weights = {key.removeprefix("module."): v for key, v in checkpoint["state_dict"].items()}
    for key, parameter in model.named_parameters():
        module_name, _, name = key.rpartition(".")
        if name == "pos_embed" and key in weights and weights[key].shape != parameter.shape:
            aspect_ratio = _get_aspect_ratio(checkpoint)
            module = model.get_submodule(module_name)
            weights[key] = _resize_position_embedding(weights[key], module, aspect_ratio)
            if weights[key].shape == parameter.shape:
                print_log(f"Resized {key} to {tuple(parameter.shape)}", "current")
    return weights


def _get_aspect_ratio(checkpoint: Checkpoint) -> float:
    """Return height / width of the stored input size."""
    steps = checkpoint["meta"].get("test_pipeline") or []
    height, width = to_2tuple(next((step["size"] for step in steps if "size" in step), 1))
    return height / width


def _resize_position_embedding(stored: Tensor, module: nn.Module, aspect_ratio: float) -> Tensor:
    target = module.get_parameter("pos_embed")
    if stored.ndim == target.ndim == 4 and stored.shape[1] == target.shape[1]:  # (1, C, H, W)
        return F.interpolate(stored.float(), target.shape[2:], mode="bicubic")
    # The token grid of timm's transformers, and of mmpretrain's.
    grid = getattr(getattr(module, "patch_embed", None), "grid_size", None)
    grid = grid or getattr(module, "patch_resolution", None)
    if not grid or stored.ndim != 3:
        return stored
    prefix_count = target.shape[1] - math.prod(grid)
    token_count = stored.shape[1] - prefix_count
    divisors = [rows for rows in range(1, token_count + 1) if token_count % rows == 0]
    rows = min(divisors, key=lambda rows: abs(math.log(rows**2 / token_count / aspect_ratio)))
    old_grid = [rows, token_count // rows]
    return resample_abs_pos_embed(stored.float(), list(grid), old_grid, prefix_count)


def _rescale_gate(model: ImageClassifier, weights: StateDict, checkpoint: Checkpoint) -> StateDict:
    """Return the gate's last layer, scaled to give the stored α and β under this `scale_gate`."""
    neck, stored_neck = (
        getattr(model, "neck", None),
        checkpoint["meta"].get("model", {}).get("neck"),
    )
    if not (isinstance(neck, DynamicFusion) and isinstance(stored_neck, dict)):
        return {}
    factor = neck.compute_gate_scale(stored_neck.get("scale_gate", False)) / neck.gate_scale
    prefix = "neck.gate.2." if neck.mode == "algorithm1" else "neck.gate."
    return {key: value.float() * factor for key, value in weights.items() if key.startswith(prefix)}


def _match_head_rows(
    model: ImageClassifier,
    weights: StateDict,
    stored_classes: Sequence[str],
    classes: Sequence[str],
) -> StateDict:
    """Return `weights` with the head's class-indexed tensors in the model's label order."""
    stored_indices = {name: match_class(name, stored_classes) for name in classes}
    kept = {name: index for name, index in stored_indices.items() if index is not None}
    is_unchanged = list(stored_indices.values()) == list(range(len(stored_classes)))
    if not is_unchanged and not model.head._is_init:
        model.head.init_weights()
    if not kept:
        print_log("Replaced the head: the checkpoint has none of these classes.", "current")
        return {key: value for key, value in weights.items() if not key.startswith("head.")}

    weights, head_state = dict(weights), model.head.state_dict()
    for key in _get_class_indexed_keys(model.head):
        stored, tensor = weights.pop(f"head.{key}", None), head_state[key].clone()
        if stored is None or stored.shape[1:] != tensor.shape[1:]:
            continue
        row_indices = {list(classes).index(name): index for name, index in kept.items()}
        extra_rows = (range(len(classes), len(tensor)), range(len(stored_classes), len(stored)))
        row_indices.update(zip(*extra_rows, strict=False))
        tensor[list(row_indices)] = stored[list(row_indices.values())].to(tensor)
        weights[f"head.{key}"] = tensor
    if not is_unchanged:
        new_classes = ", ".join(name for name in classes if name not in kept) or "none"
        message = f"Replaced the head, keeping the rows of {', '.join(kept)}."
        print_log(f"{message} New classes: {new_classes}.", "current")
    return weights


def _get_class_indexed_keys(head: nn.Module) -> Sequence[str]:
    """Return the head's `class_indexed_keys`, or else its last linear layer's and `memory`."""
    layers = [(name, m) for name, m in head.named_modules() if isinstance(m, nn.Linear)]
    default = [key for name, layer in layers[-1:] for key, _ in layer.named_parameters(name)]
    return getattr(head, "class_indexed_keys", [*default, *({"memory"} & head.state_dict().keys())])
