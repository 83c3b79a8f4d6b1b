"""Trace a backbone once, although the model calls it on both the overview and the tiles.

Tracing dominates the export time. The model is traced with a placeholder node for each call, and
the separately traced backbone becomes the ONNX function that those nodes refer to.
"""

from collections.abc import Sequence

import onnx
import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from torch import Tensor, nn

_DOMAIN, _OP_TYPE = "mambacnn", "Backbone"


@torch.library.custom_op("mambacnn::backbone_placeholder", mutates_args=())
def _call_placeholder(images: Tensor, feature_count: int) -> Tensor:
    raise NotImplementedError("backbone_placeholder is only traced, never run.")


@_call_placeholder.register_fake
def _create_fake_output(images: Tensor, feature_count: int) -> Tensor:
    return images.new_empty(images.shape[0], feature_count)


def translate_placeholder(images: ir.Value, feature_count: int) -> ir.Value:
    """Translate `mambacnn::backbone_placeholder` to a call of the function of `link_backbone`."""
    output = op.Identity(images)
    output.producer().domain, output.producer().op_type = _DOMAIN, _OP_TYPE
    return output


class FlatBackbone(nn.Module):
    """Concatenates the outputs of `backbone`, to shape (batch_size, feature_count)."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([output.flatten(1) for output in self.backbone(images)], 1)


class BackbonePlaceholder(nn.Module):
    """Splits a placeholder for `FlatBackbone` into tensors shaped as `example_outputs`."""

    def __init__(self, example_outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.shapes = [tuple(output.shape[1:]) for output in example_outputs]
        self.sizes = [output[0].numel() for output in example_outputs]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        chunks = _call_placeholder(images, sum(self.sizes)).split(self.sizes, 1)
        return tuple(x.reshape(-1, *shape) for x, shape in zip(chunks, self.shapes, strict=True))


def link_backbone(
    model: onnx.ModelProto, graphs: Sequence[onnx.GraphProto], backbone: onnx.ModelProto
) -> None:
    """Define the placeholder nodes in `graphs`, which are those of `model`, as `backbone`."""
    body = backbone.graph
    inputs = [body.input[0].name, *(tensor.name for tensor in body.initializer)]
    outputs = [output.name for output in body.output]
    model.functions.append(
        onnx.helper.make_function(
            _DOMAIN, _OP_TYPE, inputs, outputs, body.node, backbone.opset_import
        )
    )
    if all(entry.domain != _DOMAIN for entry in model.opset_import):
        model.opset_import.add(domain=_DOMAIN, version=1)
    function_ids = {(function.domain, function.name) for function in model.functions}
    model.functions.extend(f for f in backbone.functions if (f.domain, f.name) not in function_ids)
    # A function has no initializers, so each call receives the weights as inputs.
    for tensor in body.initializer:
        tensor.name = f"backbone.{tensor.name}"
    model.graph.initializer.extend(body.initializer)
    for node in (node for graph in graphs for node in graph.node if node.domain == _DOMAIN):
        node.input.extend(tensor.name for tensor in body.initializer)
