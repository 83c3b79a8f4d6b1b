"""Shared backbone options: `out_indices`, `frozen_stages`, `norm_eval` and `init_cfg`."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import UserError
from ...io.checkpoint import read_checkpoint


class FreezableBackbone(BaseModule):
    """A backbone whose frozen layers, and with `norm_eval` all batch norms, stay in eval mode."""

    def __init__(self, norm_eval: bool, init_cfg: dict | list[dict] | None) -> None:
        super().__init__(init_cfg)
        self.norm_eval = norm_eval
        self._frozen_layers: list[nn.Module] = []

    def freeze_layers(self, layers: Sequence[nn.Module]) -> None:
        """Disable the gradients of `layers`, and keep them in eval mode."""
        self._frozen_layers += [layer.requires_grad_(False).eval() for layer in layers]

    def train(self, mode: bool = True) -> "FreezableBackbone":
        super().train(mode)
        for layer in self._frozen_layers:
            layer.eval()
        if self.norm_eval:
            for module in self.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        return self

    def init_weights(self) -> None:
        validate_pretrained_init(self)
        super().init_weights()


def resolve_out_indices(out_indices: int | Sequence[int], output_count: int) -> list[int]:
    """Return `out_indices` as a list of non-negative indices below `output_count`."""
    indices = list(out_indices) if isinstance(out_indices, Sequence) else [out_indices]
    if not indices or any(index not in range(-output_count, output_count) for index in indices):
        raise UserError(
            f"out_indices must be between {-output_count} and {output_count - 1}, "
            f"not {out_indices!r}."
        )
    return [index % output_count for index in indices]


def get_pretrained_entries(module: nn.Module) -> list[dict]:
    """Return the entries of type `Pretrained` in the `init_cfg` of `module`."""
    init_cfg = getattr(module, "init_cfg", None) or []
    entries = [init_cfg] if isinstance(init_cfg, dict) else init_cfg
    return [entry for entry in entries if entry.get("type") == "Pretrained"]


def validate_pretrained_init(module: nn.Module) -> None:
    """Raise `UserError` if an `init_cfg` checkpoint has no usable weight for `module`.

    mmengine only logs the mismatch, and trains from random weights.
    """
    for entry in get_pretrained_entries(module):
        path, prefix = entry.get("checkpoint"), entry.get("prefix")
        description = f"The init_cfg checkpoint {path} of {type(module).__name__}"
        try:
            if "://" in str(path):
                checkpoint = CheckpointLoader.load_checkpoint(path, map_location="cpu")
            else:
                checkpoint = read_checkpoint(str(path))
            state_dict = dict(checkpoint.get("state_dict", checkpoint))
        except Exception as error:  # Each storage backend and file format has its own error types.
            raise UserError(f"{description} can't be read: {error}") from error
        key_prefix = f"{prefix.removesuffix('.')}." if prefix else ""
        if not prefix:
            state_dict = {key.removeprefix("module."): value for key, value in state_dict.items()}
        parameters = dict(module.named_parameters())
        matched_weights = [
            weight
            for name, parameter in parameters.items()
            if isinstance(weight := state_dict.get(key_prefix + name), Tensor)
            and weight.shape == parameter.shape
        ]
        if not matched_weights:
            raise UserError(
                f"{description} matches none of its weights with prefix={prefix!r}. The file has "
                f"keys such as {next(iter(state_dict), None)!r}, and the module has keys such as "
                f"{next(iter(parameters), None)!r}. Set init_cfg.prefix or, for timm's own "
                "weights, pretrained=FILE."
            )
        if not all(weight.isfinite().all() for weight in matched_weights):
            raise UserError(f"{description} has non-finite weights.")
