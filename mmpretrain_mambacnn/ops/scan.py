"""The selective scan's public interface, and the custom operator behind the fused backends."""

from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from .backends import BACKEND_TABLE, DISCRETIZATIONS, resolve_backend
from .layers import needs_gradient
from .reference import CHUNK


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    *,
    discretization: str = "zoh",
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Compute h_t = exp(Δ_t A) h_{t-1} + B̄_t u_t and y_t = C_t h_t + D u_t, from h = 0.

    Args:
        u: Input, (batch, length, channels).
        delta: Step sizes Δ, (batch, length, channels). Positive, unless `delta_softplus` is set.
        A: Diagonal dynamics, (channels, state). Negative.
        B: Input weights, (batch, length, state).
        C: Output weights, (batch, length, state).
        D: Skip weights, (channels,).
        discretization: `'zoh'` for B̄ = (exp(ΔA) - 1) / A · B, `'euler'` for B̄ = Δ B.
        z: Gate, (batch, length, channels). The result is multiplied by SiLU(z).
        delta_bias: Added to `delta`, (channels,).
        delta_softplus: Apply softplus to `delta`, after the bias.
        reverse: Scan from the last token to the first.

    Returns:
        y, with the shape and dtype of `u`. The state is kept in float32 or wider.
    """
    if discretization not in DISCRETIZATIONS:
        raise ValueError(f"discretization must be one of {DISCRETIZATIONS}: {discretization!r}")
    _validate_tensors(u, delta=delta, A=A, B=B, C=C, D=D, z=z, delta_bias=delta_bias)
    if u.numel() == 0:
        return u.clone()

    backend = resolve_backend(u.device, u.dtype, discretization)
    if (function_name := BACKEND_TABLE[backend].function) is None:
        channels = u.shape[2]
        D = A.new_zeros(channels) if D is None else D
        delta_bias = A.new_zeros(channels) if delta_bias is None else delta_bias
        tensors = (u, delta, A, B, C, D, delta_bias, z)
        keep_states = needs_gradient(*tensors)
        zoh = discretization == "zoh"
        return scan_op(*tensors, zoh, delta_softplus, reverse, backend, keep_states)[0]

    options: dict[str, Any] = dict(
        z=z, delta_bias=delta_bias, delta_softplus=delta_softplus, reverse=reverse
    )
    if len(BACKEND_TABLE[backend].discretizations) > 1:
        options["discretization"] = discretization
    return getattr(_import_backend(backend), function_name)(u, delta, A, B, C, D, **options)


def _validate_tensors(u: Tensor, **others: Tensor | None) -> None:
    """Check every shape and device, since the kernels index without bounds checks."""
    A = others["A"]
    if u.ndim != 3 or not u.is_floating_point() or A is None or A.ndim != 2:
        raise ValueError("u must be floats of (batch, length, channels), and A (channels, state)")
    batch, length, channels = u.shape
    weights_shape = (batch, length, A.shape[1])
    expected = dict(
        delta=u.shape, z=u.shape, A=(channels, A.shape[1]), B=weights_shape, C=weights_shape
    )
    for name, tensor in others.items():
        shape = tuple(expected.get(name, (channels,)))
        if tensor is not None and (tensor.shape != shape or tensor.device != u.device):
            raise ValueError(
                f"{name} must have shape {shape} on {u.device}, "
                f"not {tuple(tensor.shape)} on {tensor.device}"
            )


def _import_backend(backend: str) -> ModuleType:
    return import_module(BACKEND_TABLE[backend].module, __package__)


def _allocate_outputs(u: Tensor, A: Tensor, keep_states: bool) -> tuple[Tensor, Tensor]:
    batch, length, channels = u.shape
    chunks = (length + CHUNK - 1) // CHUNK if keep_states else 0
    states = u.new_empty((batch, chunks, A.shape[1], channels), dtype=torch.float32)
    return u.new_empty(u.shape), states


@torch.library.custom_op("mambacnn::selective_scan", mutates_args=())
def scan_op(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    delta_bias: Tensor,
    z: Tensor | None,
    zoh: bool,
    softplus: bool,
    reverse: bool,
    backend: str,
    keep_states: bool,
) -> tuple[Tensor, Tensor]:
    """Return y, and the state before each chunk in scan order: (batch, chunks, state, channels)."""
    y, states = _allocate_outputs(u, A, keep_states)
    _import_backend(backend).forward(
        u, delta, A, B, C, D, delta_bias, z, zoh, softplus, reverse, y, states
    )
    return y, states


@torch.library.custom_op(
    "mambacnn::selective_scan_backward",
    mutates_args=(),
    # Stated explicitly, because torch 2.6 can't infer a schema from `list[Tensor]`.
    schema="(Tensor grad_y, Tensor states, Tensor[] inputs, bool[] flags, str backend) -> Tensor[]",
)
def scan_backward_op(
    grad_y: Tensor, states: Tensor, inputs: list[Tensor], flags: list[bool], backend: str
) -> list[Tensor]:
    """Return the gradients of `inputs`: u, delta, A, B, C, D, delta_bias and, if given, z."""
    gate = inputs[7] if len(inputs) > 7 else None
    grads = _import_backend(backend).backward(*inputs[:7], gate, *flags, grad_y, states)
    return [grad.to(x.dtype).contiguous() for grad, x in zip(grads, inputs, strict=False)]


@scan_op.register_fake
def _infer_forward_shapes(u: Tensor, delta: Tensor, A: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _allocate_outputs(u, A, keep_states=rest[-1])


@scan_backward_op.register_fake
def _infer_backward_shapes(
    grad_y: Tensor, states: Tensor, inputs: list[Tensor], *_: object
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in inputs]


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *(tensor for tensor in inputs[:8] if tensor is not None))
    ctx.flags, ctx.backend = list(inputs[8:11]), inputs[11]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_y: Tensor, _: None) -> tuple[Tensor | None, ...]:
    states, *inputs = ctx.saved_tensors
    grads = scan_backward_op(grad_y, states, inputs, ctx.flags, ctx.backend)
    return (*grads, *[None] * (13 - len(grads)))


scan_op.register_autograd(_backward, setup_context=_setup_context)


def _count_flops(u_shape: torch.Size, rates_shape: torch.Size) -> int:
    # Per state and step: ΔA, B̄u, the update and the readout, each one multiply-add. Then D u.
    return 2 * u_shape.numel() * (4 * rates_shape[1] + 1)


@register_flop_formula(torch.ops.mambacnn.selective_scan)
def _count_forward_flops(
    u: torch.Size, delta: torch.Size, A: torch.Size, *_: object, **__: object
) -> int:
    return _count_flops(u, A)


@register_flop_formula(torch.ops.mambacnn.selective_scan_backward)
def _count_backward_flops(
    grad_y: torch.Size, states: torch.Size, inputs: list[torch.Size], *_: object, **__: object
) -> int:
    # The forward pass again, and two products for each of its products.
    return 3 * _count_flops(grad_y, inputs[2])
