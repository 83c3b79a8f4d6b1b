"""The selective scan through mamba-ssm's CUDA kernel, which has only the Euler form."""

from torch import Tensor

from ..errors import UserError

_MAX_STATE_SIZE = 256


def selective_scan_mamba_ssm(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    *,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
    reverse: bool,
) -> Tensor:
    """Run `selective_scan` with `discretization='euler'`."""
    if A.shape[1] > _MAX_STATE_SIZE:
        raise UserError(
            f"The mamba_ssm backend can't run: its largest state size is {_MAX_STATE_SIZE}, "
            f"and the model's is {A.shape[1]}. Use the backend 'auto'."
        )
    try:
        from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
    except ImportError as error:
        # Usually its extension was built for another version of torch.
        raise UserError(
            f"The mamba_ssm backend can't run: importing it failed ({error}). "
            "Reinstall mamba-ssm, or use the backend 'auto'."
        ) from error

    # The kernel requires one dtype for all sequences. Where they differ, none is rounded.
    has_mixed_dtypes = any(
        tensor is not None and tensor.dtype != u.dtype for tensor in (delta, B, C, z)
    )

    def to_kernel_layout(sequence: Tensor) -> Tensor:
        sequence = sequence.float() if has_mixed_dtypes else sequence
        return (sequence.flip(1) if reverse else sequence).transpose(1, 2).contiguous()

    y = selective_scan_fn(
        to_kernel_layout(u),
        to_kernel_layout(delta),
        A.float(),
        to_kernel_layout(B),
        to_kernel_layout(C),
        D=None if D is None else D.float().contiguous(),
        z=None if z is None else to_kernel_layout(z),
        delta_bias=None if delta_bias is None else delta_bias.float().contiguous(),
        delta_softplus=delta_softplus,
    ).transpose(1, 2)
    return (y.flip(1) if reverse else y).to(u.dtype)
