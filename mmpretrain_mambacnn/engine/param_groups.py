"""Group parameters by depth and by whether weight decay applies."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Container, Sequence

from mmengine.optim import _ParamScheduler
from mmpretrain.models import ImageClassifier
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.optim import Optimizer

from ..models import MambaCNN, TimmFeatures
from ..models.backbones.stages import get_stages

_NO_DECAY_PATTERN = re.compile(r"A(_b)?_log$|pos_embed|_token$|position_bias")
_NORM_TYPES = (_NormBase, nn.GroupNorm, nn.LayerNorm)


def split_param_groups(
    optimizer: Optimizer,
    model: ImageClassifier,
    paramwise_rules: Container[str],
    schedulers: Sequence[_ParamScheduler],
) -> None:
    """Split the optimizer's groups in place, so that the head's weights are in the first.

    Each group gets `depth`, `decays`, and the `lr_scale` and `decay_scale` that `paramwise_cfg`
    and `auto_scale_lr` have applied to it.

    Args:
        optimizer: The optimizer of `model`, before its first step.
        model: The classifier.
        paramwise_rules: The keys of `optim_wrapper.paramwise_cfg`.
        schedulers: The optimizer's schedulers, whose per-group lists are split likewise.
    """
    depths = ChainMap(*map(_compute_depths, _list_branches(model.backbone)))
    exempt = _find_decay_exemptions(model, paramwise_rules)
    groups, defaults, members = optimizer.param_groups, optimizer.defaults, defaultdict(list)
    for index, group in enumerate(groups):
        for parameter in group["params"]:
            is_exempt = parameter in exempt and "decay_mult" not in group
            members[depths.get(parameter, 0), is_exempt, index].append(parameter)

    keys = sorted(members)
    optimizer.param_groups = [
        dict(
            groups[index],
            params=members[depth, is_exempt, index],
            depth=depth,
            decays=not is_exempt,
            lr_scale=_compute_scale(groups[index], defaults, "lr"),
            decay_scale=_compute_scale(groups[index], defaults, "weight_decay"),
        )
        for depth, is_exempt, index in keys
    ]
    for scheduler in schedulers:
        for name in {"base_values", "_last_value", "min_values"} & vars(scheduler).keys():
            values = getattr(scheduler, name)  # The wrapper's own extra group is last.
            setattr(scheduler, name, [*(values[key[2]] for key in keys), *values[len(groups) :]])


def _compute_scale(group: dict, defaults: dict, key: str) -> float:
    return group[key] / defaults[key] if defaults.get(key) else 1.0


def _find_decay_exemptions(model: nn.Module, rules: Container[str]) -> set[nn.Parameter]:
    """Return the vectors and embeddings, except those that a `paramwise_cfg` rule covers."""
    return {
        parameter
        for prefix, module in model.named_modules()
        for name, parameter in module.named_parameters(prefix, recurse=False)
        if (parameter.ndim < 2 or _NO_DECAY_PATTERN.search(name))
        and not (
            ("norm_decay_mult" in rules and isinstance(module, _NORM_TYPES))
            or ("bias_decay_mult" in rules and name.endswith(".bias"))
            or ("flat_decay_mult" in rules and parameter.ndim == 1)
        )
    }


def _list_branches(backbone: nn.Module) -> list[nn.Module]:
    if isinstance(backbone, MambaCNN):
        return [*_list_branches(backbone.cnn), backbone.mamba]
    return [backbone.model if isinstance(backbone, TimmFeatures) else backbone]


def _compute_depths(branch: nn.Module) -> dict[nn.Parameter, int]:
    """Return each parameter's stage, counted from the head. Embeddings are deepest."""
    stages = get_stages(branch)
    depths = dict.fromkeys(branch.parameters(), len(stages))
    for depth, stage in enumerate(reversed(stages), 1):
        depths.update((parameter, depth) for layer in stage for parameter in layer.parameters())
    return depths
