"""Store a graph's weights in fewer bits. The runtime converts them to float32 once, on loading."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .graph import iterate_graphs

# Smaller weights (depthwise, early and gating layers) are sensitive to rounding, and save little.
MIN_INT8_WEIGHT_SIZE = 60_000


def compress_weights(proto: onnx.ModelProto, bits: int | None) -> onnx.ModelProto:
    """Store layer weights and other large tensors as float16, in place.

    With `bits=8`, large layer weights are stored as int8, with a scale per output channel. With
    `bits=None`, only tensors that float16 represents exactly are converted.
    """
    graph, output_axes = proto.graph, _find_output_axes(proto.graph)
    nodes, scales = [], []
    for tensor in graph.initializer:
        name, weight = tensor.name, numpy_helper.to_array(tensor)
        is_layer_weight, is_large = name in output_axes, weight.size >= MIN_INT8_WEIGHT_SIZE
        if weight.dtype != np.float32 or not (is_layer_weight or is_large):
            continue
        if np.abs(weight).max() > np.finfo(np.float16).max:
            continue
        if bits is None and not np.array_equal(weight.astype(np.float16), weight):
            continue
        is_int8 = bits == 8 and is_large and is_layer_weight and weight.ndim > 1
        cast_name = f"{name}.unscaled" if is_int8 else name
        nodes.append(
            helper.make_node("Cast", [f"{name}.stored"], [cast_name], to=TensorProto.FLOAT)
        )
        if is_int8:
            input_axes = tuple(np.delete(np.arange(weight.ndim), output_axes[name]))
            scale = np.abs(weight).max(input_axes, keepdims=True).clip(1e-12) / np.float32(127)
            scales.append(numpy_helper.from_array(scale, f"{name}.scale"))
            nodes.append(helper.make_node("Mul", [cast_name, f"{name}.scale"], [name]))
            weight = (weight / scale).round()
        stored = weight.astype(np.int8 if is_int8 else np.float16)
        tensor.CopyFrom(numpy_helper.from_array(stored, f"{name}.stored"))
    graph.initializer.extend(scales)
    for node in reversed(nodes):
        graph.node.insert(0, node)
    return proto


def _find_output_axes(root: onnx.GraphProto) -> dict[str, int]:
    """Return the axis of the output channels, 0 or -1, for each weight operand of a layer."""
    nodes, axes = [node for graph in iterate_graphs(root) for node in graph.node], {}
    for node in nodes:
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            is_transposed = any(item.name == "transB" and item.i for item in node.attribute)
            axes[node.input[1]] = 0 if node.op_type == "Conv" or is_transposed else -1
    # The optimizer does not fold the transpose of a weight that the overview and the tiles share.
    transposes = (node for node in nodes if node.op_type == "Transpose")
    return axes | {
        node.input[0]: -1 - axes[node.output[0]] for node in transposes if node.output[0] in axes
    }
