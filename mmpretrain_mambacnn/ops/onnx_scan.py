"""The selective scan in standard ONNX operators: one `Scan` node for any sequence length.

Operator dispatch dominates the cost of a step, so terms that do not depend on the state are
computed outside the loop.
"""

from typing import Any

import onnx_ir as ir
from onnxscript import opset18

OPSET = 18
op: Any = opset18


def translate_selective_scan(
    u: ir.Value,
    delta: ir.Value,
    A: ir.Value,
    B: ir.Value,
    C: ir.Value,
    D: ir.Value,
    delta_bias: ir.Value,
    z: ir.Value | None,
    zoh: bool,
    softplus: bool,
    reverse: bool,
    *_: object,
) -> tuple[ir.Value, ir.Value]:
    """Translate `mambacnn::selective_scan`.

    With g = A h and x = B u, the zero-order hold is g' = exp(ΔA) (g + x) - x.
    The loop state is g' + x.
    """
    dt = op.Add(delta, delta_bias)
    if softplus:
        # As max(x, 0) + log(1 + exp(-|x|)), since onnxruntime's Softplus is not vectorised.
        dt = op.Add(op.Relu(dt), op.Log(op.Add(op.Exp(op.Neg(op.Abs(dt))), 1.0)))
    rates = op.Transpose(A, perm=[1, 0])
    inverse = op.Reciprocal(rates) if zoh else None
    if zoh:
        # x[t] - x[t - 1] is the product of a (state, 2) and a (2, channels) matrix.
        columns = _stack_tensors([B, op.Neg(_shift_sequence(B, reverse))], 3)
        rows = _stack_tensors([u, _shift_sequence(u, reverse)], 2)
        skip = op.Sub(D, op.MatMul(op.Mul(B, C), inverse))
    else:
        columns, rows, skip = _stack_tensors([B], 3), _stack_tensors([op.Mul(u, dt)], 2), D

    sequences = [_stack_tensors([dt], 2), columns, rows, _stack_tensors([C], 2)]
    initial_state = op.ConstantOfShape(op.Concat(op.Shape(u, end=1), op.Shape(rates), axis=0))
    final_state = op.Scan(
        initial_state,
        *(op.Transpose(sequence, perm=[1, 0, 2, 3]) for sequence in sequences),
        body=_build_scan_body(rates, inverse),
        num_scan_inputs=len(sequences),
        scan_input_directions=[int(reverse)] * len(sequences),
        scan_output_directions=[int(reverse)],
    )
    loop = final_state.producer()
    loop.resize_outputs(2)  # The exporter creates only the minimum number of outputs.
    y = op.Add(op.Transpose(op.Squeeze(loop.outputs[1], [2]), perm=[1, 0, 2]), op.Mul(u, skip))
    unused_states = op.Identity(initial_state)
    return y if z is None else op.Mul(y, op.Mul(z, op.Sigmoid(z))), unused_states


def _stack_tensors(tensors: list[ir.Value], axis: int) -> ir.Value:
    return op.Concat(*(op.Unsqueeze(tensor, [axis]) for tensor in tensors), axis=axis)


def _shift_sequence(x: ir.Value, reverse: bool) -> ir.Value:
    """Return `x` delayed by one step in scan order, with zeros at the first step."""
    if reverse:
        return op.Pad(op.Slice(x, [1], [2**31 - 1], [1]), [0, 0, 0, 0, 1, 0])
    return op.Pad(op.Slice(x, [0], [-1], [1]), [0, 1, 0, 0, 0, 0])


def _build_scan_body(rates: ir.Value, inverse: ir.Value | None) -> ir.Graph:
    """Build one step on a (batch, state, channels) state: Euler if `inverse` is None, else ZOH."""
    nodes: list[ir.Node] = []

    def create_value(name: str) -> ir.Value:
        return ir.Value(name=f"step_{name}", type=ir.TensorType(ir.DataType.FLOAT))

    def add_node(op_type: str, *operands: ir.Value) -> ir.Value:
        nodes.append(ir.node(op_type, operands, outputs=[create_value(str(len(nodes)))]))
        return nodes[-1].outputs[0]

    inputs = [create_value(name) for name in ("state", "dt", "columns", "rows", "readout")]
    state, dt, columns, rows, readout = inputs
    decay, input_term = (
        add_node("Exp", add_node("Mul", dt, rates)),
        add_node("MatMul", columns, rows),
    )
    if inverse is None:
        state = scaled = add_node("Add", add_node("Mul", decay, state), input_term)
    else:
        state = add_node("Mul", decay, add_node("Add", state, input_term))
        scaled = add_node("Mul", state, inverse)
    return ir.Graph(inputs, [state, add_node("MatMul", readout, scaled)], nodes=nodes, name="step")
