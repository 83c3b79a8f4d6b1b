"""Divide any backbone into stages, for freezing and for layer-wise learning rates."""

from torch import nn

# In timm, each element of a container with one of these names is a stage.
_STAGE_CONTAINER_NAMES = ("blocks", "stages", "layers", "features", "body")


def get_stages(backbone: nn.Module, flatten_all: bool = True) -> list[list[nn.Module]]:
    """Group the children of `backbone` into stages, in order. A norm joins the previous stage.

    Args:
        backbone: The module to divide.
        flatten_all: Count each element of any container as a stage. If false, a container that is
            itself one stage, such as a ResNet's `layer1`, stays whole.

    Returns:
        The layers of each stage.
    """
    stages: list[list[nn.Module]] = []
    for name, child in backbone.named_children():
        is_flattened = flatten_all or name in _STAGE_CONTAINER_NAMES
        is_container = isinstance(child, nn.Sequential | nn.ModuleList)
        for layer in child.children() if is_flattened and is_container else [child]:
            if any(parameter.ndim > 1 for parameter in layer.parameters()):
                stages.append([layer])
            elif stages:
                stages[-1].append(layer)
    return stages
