"""Batch norm fused with SiLU and squeeze-and-excitation, on (batch, height, width, channels).

Only the input is saved for the backward pass: recomputing SiLU costs less than reading it.
"""

from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .functions import Vector, compute_silu_derivative, sigmoid, silu
from .launch import compile_kernel, inline, launch_kernel
from .simd import accumulate, define_vector_intrinsics, store

LANES = 16
load, splat = define_vector_intrinsics(LANES)
# Rows of a norm's table. Its output is x * scale + shift.
SCALE, SHIFT, MEAN, INVERSE_STD = range(4)


def apply_norm_act(
    x: Tensor, norm: nn.BatchNorm2d, use_silu: bool, se_parameters: tuple[Tensor, ...] = ()
) -> Tensor:
    """Apply `norm`, then SiLU if `use_silu`, then squeeze-and-excitation with `se_parameters`."""
    table = compute_norm_table(x, norm)
    return _NormAct.apply(x, table, norm.training, use_silu, norm.weight, norm.bias, *se_parameters)


@torch.no_grad()
def compute_norm_table(x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """Return the rows `SCALE`, `SHIFT`, `MEAN` and `INVERSE_STD`, as (4, channels).

    In training mode they come from `x`, and the running statistics of `norm` are updated.
    """
    running_mean, running_variance = mean, variance = _get_running_statistics(norm)
    if norm.training:
        count = x.numel() // x.shape[3]
        # Sums around a sample of the data don't cancel, however far the mean is from 0.
        pivot = x[0, x.shape[1] // 2, x.shape[2] // 2].float()
        sums = pivot.new_zeros(len(x), 2, len(pivot))
        launch_kernel(_sum_moments, len(x), x.numel(), x.flatten(1, 2), pivot, sums)
        offset, square = sums.sum(0) / count
        mean, variance = pivot + offset, (square - offset * offset).clamp_(min=0)
        cast(Tensor, norm.num_batches_tracked).add_(1)
        momentum = cast(float, norm.momentum)
        running_mean.lerp_(mean, momentum)
        running_variance.lerp_(variance * (count / max(count - 1, 1)), momentum)
    inverse_std = (variance + norm.eps).rsqrt_()
    scale = norm.weight * inverse_std
    return torch.stack([scale, torch.addcmul(norm.bias, mean, scale, value=-1), mean, inverse_std])


def compute_eval_table(norm: nn.BatchNorm2d) -> ndarray:
    """Return the `SCALE` and `SHIFT` rows for eval mode, with less overhead than torch has."""
    weight, bias, (mean, variance) = norm.weight, norm.bias, _get_running_statistics(norm)
    table = np.empty((2, weight.numel()), np.float32)
    arrays = weight.numpy(), bias.numpy(), mean.numpy(), variance.numpy()
    _write_eval_table(0, len(arrays[0]), *arrays, norm.eps, table)
    return table


def _get_running_statistics(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    return cast("tuple[Tensor, Tensor]", (norm.running_mean, norm.running_var))


def make_bias_table(bias: Tensor) -> ndarray:
    """Return the `SCALE` and `SHIFT` rows that add `bias`."""
    table = np.ones((2, bias.numel()), np.float32)
    table[SHIFT] = bias.numpy()
    return table


def backpropagate_norm(
    grad: Tensor,
    x: Tensor,
    table: Tensor,
    sums: Tensor,
    training: bool,
    result: Tensor,
    use_silu: bool = False,
    gates: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Write the input's gradient to `result`, and return those of the weight and the bias.

    `sums` holds Σ g and Σ g (x - mean) for each channel, where g is the norm's output gradient.
    `gates` holds, per image, the factor and the term that map `grad` to SiLU's output gradient.
    """
    grad_bias, grad_weight = sums[0], sums[1] * table[INVERSE_STD]
    # In training, the mean and variance depend on x too.
    factor = table[SCALE] * (-x.shape[3] / x.numel() if training else 0.0)
    coefficients = torch.stack([grad_weight * table[INVERSE_STD], grad_bias]) * factor
    gates = table.new_empty(0, 0, 0) if gates is None else gates
    rows = (tensor.flatten(1, 2) for tensor in (grad, x, result))
    launch_kernel(
        _write_input_gradient, len(x), x.numel(), *rows, table, coefficients, gates, use_silu
    )
    return grad_weight, grad_bias


def _compute_gate(pooled: Tensor, *weights: Tensor) -> Tensor:
    """Return the squeeze-and-excitation gate for `pooled`. Both are (batch, channels)."""
    reduce, reduce_bias, expand, expand_bias = weights
    with torch.autocast("cpu", enabled=False):
        hidden = F.silu(F.linear(pooled, reduce.flatten(1), reduce_bias))
        return F.linear(hidden, expand.flatten(1), expand_bias).sigmoid()


class _NormAct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, table: Tensor, training: bool, use_silu: bool, *weights: Tensor
    ) -> Tensor:
        rows, y = x.flatten(1, 2), torch.empty_like(x)
        pooled = gate = table.new_empty(0, 0)
        if se_parameters := weights[2:]:
            pooled = table.new_zeros(len(x), x.shape[3])
            launch_kernel(_sum_activations, len(x), x.numel(), rows, table, pooled)
            gate = _compute_gate(pooled.div_(rows.shape[1]), *se_parameters)
        launch_kernel(
            _write_activations, len(x), x.numel(), rows, table, gate, use_silu, y.flatten(1, 2)
        )
        ctx.save_for_backward(x, table, pooled, *se_parameters)
        ctx.training, ctx.use_silu = training, use_silu
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, table, pooled, *se_parameters = ctx.saved_tensors
        grad, rows = grad.contiguous(), x.flatten(1, 2)
        sums = table.new_zeros(len(x), 5 if se_parameters else 2, x.shape[3])
        launch_kernel(
            _sum_gradients, len(x), x.numel(), grad.flatten(1, 2), rows, table, ctx.use_silu, sums
        )
        gates, grad_se_parameters = None, []
        if se_parameters:
            with torch.enable_grad():
                gate_inputs = [
                    tensor.detach().requires_grad_() for tensor in (pooled, *se_parameters)
                ]
                gate = _compute_gate(*gate_inputs)
            grad_pooled, *grad_se_parameters = torch.autograd.grad(gate, gate_inputs, sums[:, 4])
            gates = torch.stack([gate, grad_pooled / rows.shape[1]], 1)
            sums = sums[:, :2] * gates[:, :1] + sums[:, 2:4] * gates[:, 1:]
        grad_x = torch.empty_like(x)
        affine = backpropagate_norm(
            grad, x, table, sums.sum(0), ctx.training, grad_x, ctx.use_silu, gates
        )
        return grad_x, None, None, None, *affine, *grad_se_parameters


@inline
def normalize_vector(x: Vector, table: ndarray, c: int) -> Vector:
    return x * load(table, (SCALE, c)) + load(table, (SHIFT, c))


@compile_kernel
def _write_eval_table(
    first: int,
    last: int,
    weight: ndarray,
    bias: ndarray,
    mean: ndarray,
    variance: ndarray,
    eps: float,
    table: ndarray,
) -> None:
    for c in range(first, last):
        table[SCALE, c] = weight[c] / np.sqrt(variance[c] + np.float32(eps))
        table[SHIFT, c] = bias[c] - mean[c] * table[SCALE, c]


@compile_kernel
def _sum_moments(first: int, last: int, x: ndarray, pivot: ndarray, sums: ndarray) -> None:
    for b in range(first, last):
        for row in range(x.shape[1]):
            for c in range(0, x.shape[2], LANES):
                centered = load(x, (b, row, c)) - load(pivot, (c,))
                accumulate(sums, (b, 0, c), centered)
                accumulate(sums, (b, 1, c), centered * centered)


@compile_kernel
def _sum_activations(first: int, last: int, x: ndarray, table: ndarray, pooled: ndarray) -> None:
    for b in range(first, last):
        for row in range(x.shape[1]):
            for c in range(0, x.shape[2], LANES):
                value = normalize_vector(load(x, (b, row, c)), table, c)
                accumulate(pooled, (b, c), silu(value))


@compile_kernel
def _write_activations(
    first: int, last: int, x: ndarray, table: ndarray, gate: ndarray, use_silu: bool, y: ndarray
) -> None:
    for b in range(first, last):
        for row in range(x.shape[1]):
            for c in range(0, x.shape[2], LANES):
                value = normalize_vector(load(x, (b, row, c)), table, c)
                if use_silu:
                    value = silu(value)
                if len(gate):
                    value *= load(gate, (b, c))
                store(y, (b, row, c), value)


@compile_kernel
def _sum_gradients(
    first: int, last: int, grad: ndarray, x: ndarray, table: ndarray, use_silu: bool, sums: ndarray
) -> None:
    """Sum the terms with and without `grad` separately: the gate's gradient is not yet known."""
    for b in range(first, last):
        for row in range(x.shape[1]):
            for c in range(0, x.shape[2], LANES):
                raw, g = load(x, (b, row, c)), load(grad, (b, row, c))
                centered = raw - load(table, (MEAN, c))
                if use_silu:
                    value = normalize_vector(raw, table, c)
                    sigmoid_value = sigmoid(value)
                    derivative = compute_silu_derivative(value, sigmoid_value)
                    if sums.shape[1] > 2:
                        accumulate(sums, (b, 2, c), derivative)
                        accumulate(sums, (b, 3, c), derivative * centered)
                        accumulate(sums, (b, 4, c), g * value * sigmoid_value)
                    g *= derivative
                accumulate(sums, (b, 0, c), g)
                accumulate(sums, (b, 1, c), g * centered)


@compile_kernel
def _write_input_gradient(
    first: int,
    last: int,
    grad: ndarray,
    x: ndarray,
    result: ndarray,
    table: ndarray,
    coefficients: ndarray,
    gates: ndarray,
    use_silu: bool,
) -> None:
    for b in range(first, last):
        for row in range(x.shape[1]):
            for c in range(0, x.shape[2], LANES):
                raw, g = load(x, (b, row, c)), load(grad, (b, row, c))
                if len(gates):
                    g = g * load(gates, (b, 0, c)) + load(gates, (b, 1, c))
                if use_silu:
                    value = normalize_vector(raw, table, c)
                    g *= compute_silu_derivative(value, sigmoid(value))
                centered = raw - load(table, (MEAN, c))
                statistics_term = centered * load(coefficients, (0, c)) + load(coefficients, (1, c))
                store(result, (b, row, c), g * load(table, (SCALE, c)) + statistics_term)
