"""Convert a `PixelClassifier` to an ONNX graph, and run such graphs."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import DeduplicateHashedInitializersPass
from onnxscript import optimizer
from torch import Tensor, nn

from ..errors import UserError
from ..inference.onnx_classifier import create_session
from ..io.onnx_file import DETAIL_OUTPUT_NAMES, INPUT_NAME, OUTPUT_NAMES
from ..models import PixelClassifier, RegionClassifier
from ..ops import use_backend
from ..ops.onnx_scan import OPSET, translate_selective_scan
from .resize import translate_antialiased_resize
from .shared_backbone import BackbonePlaceholder, FlatBackbone, link_backbone, translate_placeholder

_FOLDED_OP_TYPES = ("Slice", "Div", "Transpose")
_BATCH_SIZE = 3


class _SelectOutputs(nn.Module):
    def __init__(self, model: PixelClassifier, details: bool) -> None:
        super().__init__()
        self.model, self.details = model, details

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        output = self.model(image)
        tensors = [output.probabilities, output.uncertain]
        if self.details:
            tensors.append(output.reason)
        if self.details and output.score_map is not None:
            tensors += [output.evidence_box, output.score_map]
        return tuple(tensors)


def convert_to_onnx(
    model: PixelClassifier, input_size: Sequence[int] | None, details: bool
) -> onnx.ModelProto:
    """Export `model` with a dynamic batch size.

    Args:
        model: The classifier.
        input_size: A fixed input height and width, or `None` to make them dynamic.
        details: Add those of `DETAIL_OUTPUT_NAMES` that the model computes.

    Returns:
        The graph, without metadata.
    """
    axes = {0: "batch"} if input_size else {0: "batch", 1: "height", 2: "width"}
    example = torch.zeros(2, *(input_size or (300, 400)), 3, dtype=torch.uint8)
    module, classifier = _SelectOutputs(model, details).eval(), model.classifier
    if isinstance(classifier, RegionClassifier):
        backbone, tiles = classifier.backbone, torch.zeros(2, 3, *classifier.img_size)
        backbone_proto = ir.to_proto(
            _trace_module(FlatBackbone(backbone).eval(), tiles, {0: "batch"})
        )
        with torch.no_grad():
            classifier.backbone = BackbonePlaceholder(backbone(tiles))
        try:
            proto = ir.to_proto(_trace_module(module, example, axes))
        finally:
            classifier.backbone = backbone
        link_backbone(proto, list(iterate_graphs(proto.graph)), backbone_proto)
        ir_model = ir.from_proto(proto)
    else:
        ir_model = _trace_module(module, example, axes)
    # By default, arithmetic on large weights stays in the graph, which hides them from INT8.
    with suppress_logs():
        optimizer.optimize_ir(
            ir_model,
            num_iterations=1,
            should_fold=lambda node: node.op_type in _FOLDED_OP_TYPES or None,
        )
    # A network that runs both outside and inside an `If` must store its weights only once.
    DeduplicateHashedInitializersPass()(ir_model)
    names = OUTPUT_NAMES + DETAIL_OUTPUT_NAMES
    for value, name in zip(ir_model.graph.outputs, names, strict=False):
        value.name = name
    proto = ir.to_proto(ir_model)
    _remove_debug_metadata(proto.graph)
    _remove_unused_initializers(proto.graph)
    # The lowest IR version that supports this opset, so that older runtimes load the file.
    proto.ir_version = onnx.helper.find_min_ir_version_for(list(proto.opset_import), True)
    return proto


def _trace_module(module: nn.Module, example: Tensor, axes: dict[int, str]) -> ir.Model:
    """Convert `module` without optimizing it. `axes` names the dynamic axes of its input."""
    translations: dict[Callable, Callable] = {
        torch.ops.mambacnn.selective_scan.default: translate_selective_scan,
        torch.ops.mambacnn.backbone_placeholder.default: translate_placeholder,
        torch.ops.aten._upsample_bilinear2d_aa.default: translate_antialiased_resize,
    }
    try:
        # Only with `auto` is the scan traced as one operator. The setting is local to the block.
        with torch.no_grad(), use_backend("auto"), suppress_logs():
            program = torch.onnx.export(
                module,
                (example,),
                dynamo=True,
                verbose=False,
                optimize=False,
                opset_version=OPSET,
                input_names=[INPUT_NAME],
                dynamic_shapes=[axes],
                custom_translation_table=translations,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"torch cannot export this model: {error.__cause__ or error}") from error
    assert program is not None
    return program.model


@contextmanager
def suppress_logs() -> Iterator[None]:
    """Suppress what the exporter and the quantizer log about their internals."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def run_onnx(proto: onnx.ModelProto, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `probabilities` and `uncertain` for `images`, computed in batches of 3."""
    session = create_session(proto.SerializeToString())
    results = [
        session.run(list(OUTPUT_NAMES), {INPUT_NAME: images[start : start + _BATCH_SIZE]})
        for start in range(0, len(images), _BATCH_SIZE)
    ]
    probabilities, uncertain = (np.concatenate(batches) for batches in zip(*results, strict=True))
    return probabilities, uncertain


def iterate_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield `graph` and, recursively, the bodies of its `If` and `Scan` nodes."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from iterate_graphs(attribute.g)


def _remove_unused_initializers(root: onnx.GraphProto) -> None:
    """Remove those that the optimizer leaves after rewriting a subgraph. Runtimes warn of them."""
    graphs = list(iterate_graphs(root))
    used_names = {name for graph in graphs for node in graph.node for name in node.input}
    used_names |= {output.name for graph in graphs for output in graph.output}
    for index in reversed(range(len(root.initializer))):
        if root.initializer[index].name not in used_names:
            del root.initializer[index]


def _remove_debug_metadata(root: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which contain local paths."""
    for graph in iterate_graphs(root):
        values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
        for item in (graph, *graph.node, *values):
            item.ClearField("metadata_props")
