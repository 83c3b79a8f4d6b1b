"""Every backend against the reference in float64.

Without CUDA, Triton runs in its interpreter, which is slow: keep the cases small.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch

from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.ops import (
    backends,
    get_backend,
    resolve_backend,
    selective_scan,
    selective_scan_reference,
    set_backend,
    use_backend,
)

GPU = "cuda" if torch.cuda.is_available() else "cpu"
DEVICES = {"numba": "cpu", "torch": GPU, "triton": GPU, "mamba_ssm": GPU}
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
SEQUENCES = ("u", "delta", "B", "C", "z")

parametrize_backends = pytest.mark.parametrize(
    ("backend", "discretization"),
    [
        pytest.param(backend, discretization, marks=[] if backend == "numba" else pytest.mark.gpu)
        for backend in DEVICES
        for discretization in ("zoh", "euler")
        if (backend, discretization) != ("mamba_ssm", "zoh")
    ],
)


@dataclass
class Case:
    shape: tuple[int, int, int, int]  # batch, length, channels, state
    fused: bool = False
    reverse: bool = False
    dtypes: tuple[torch.dtype, ...] = (torch.float32,) * len(SEQUENCES)
    layout: str = "contiguous"
    # ΔA from -1e-8 to -1e4 across the channels, by way of this input.
    sweep: str | None = None


CASES = {
    "length 1": Case((2, 1, 3, 1)),
    "odd sizes": Case((3, 5, 7, 3)),
    "three chunks": Case((1, 67, 4, 2)),
    "two chunks, reversed and fused": Case((2, 38, 3, 2), fused=True, reverse=True),
    "one whole chunk": Case((1, 32, 16, 16), reverse=True),
    "many channels": Case((2, 2, 131, 5), fused=True),
    "large state": Case((1, 3, 19, 130)),
    "slices": Case((2, 3, 16, 4), fused=True, layout="slices"),
    "transposed": Case((2, 3, 5, 4), fused=True, layout="transposed"),
    "range of A": Case((1, 4, 61, 1), sweep="A"),
    "range of delta": Case((1, 4, 61, 1), sweep="delta"),
    "range of softplus": Case((1, 4, 61, 1), fused=True, sweep="delta"),
    "float16": Case((1, 6, 16, 4), fused=True, dtypes=(torch.float16,) * 5),
    "bfloat16": Case((1, 6, 16, 4), fused=True, reverse=True, dtypes=(torch.bfloat16,) * 5),
    "mixed precisions": Case(
        (1, 6, 5, 4),
        fused=True,
        dtypes=(torch.float32, torch.bfloat16, torch.float16, torch.float32, torch.bfloat16),
    ),
}


def make_inputs(case, device):
    """Return the scan's input tensors, and a gradient for its output."""
    generator = torch.Generator().manual_seed(0)
    batch, length, channels, state_size = case.shape

    def sample_uniform(*shape):
        return 0.5 + torch.rand(shape, generator=generator)

    def sample_normal(*shape):
        return torch.randn(shape, generator=generator)

    # In a sweep no terms cancel, so each element has a relative tolerance.
    sample = sample_uniform if case.sweep else sample_normal
    sequence_shape = (batch, length, channels)
    inputs = dict(
        u=sample(*sequence_shape),
        delta=sample_uniform(*sequence_shape),
        A=-sample_uniform(channels, state_size),
    )
    inputs |= dict(B=sample(batch, length, state_size), C=sample(batch, length, state_size))
    if case.sweep:
        scale = torch.logspace(-8, 4, channels)
        inputs[case.sweep] *= scale[:, None] if case.sweep == "A" else scale
    else:
        # Slow enough that a state outlives a chunk.
        inputs["delta"] *= torch.logspace(-2, 0, channels)
    if case.fused:
        inputs |= dict(D=sample(channels), z=sample(*sequence_shape), delta_bias=sample(channels))
        inputs["delta"] += (-torch.expm1(-inputs["delta"])).log()  # The inverse of softplus.

    dtypes = dict(zip(SEQUENCES, case.dtypes, strict=True))
    inputs["grad_y"], dtypes["grad_y"] = sample(*sequence_shape), dtypes["u"]
    inputs = {
        name: apply_layout(x.to(device, dtypes.get(name)), case) for name, x in inputs.items()
    }
    return inputs, inputs.pop("grad_y")


def apply_layout(tensor, case):
    if case.layout == "slices":
        return torch.cat([tensor.flip(-1), tensor], -1).chunk(2, -1)[1]
    if case.layout == "transposed":
        return torch.stack([tensor.movedim(-1, 0)] * 2, -1)[..., 0].movedim(0, -1)
    return tensor


def compute_gradients(scan, inputs, grad_y, **options):
    leaf_tensors = {name: tensor.detach().requires_grad_() for name, tensor in inputs.items()}
    y = scan(**leaf_tensors, **options)
    y.backward(grad_y)
    return {"y": y.detach()} | {name: leaf.grad for name, leaf in leaf_tensors.items()}


@pytest.fixture
def device(backend, discretization):
    """Force the backend for one test, and yield the device that it runs on."""
    device = torch.device(DEVICES[backend])
    if backend in ("triton", "mamba_ssm"):
        pytest.importorskip(backend)
    if backend == "mamba_ssm" and device.type != "cuda":
        pytest.skip("mamba-ssm needs CUDA")
    with use_backend(backend):
        assert resolve_backend(device, discretization=discretization) == backend
        yield device


@parametrize_backends
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_values_and_gradients_match_the_reference(device, discretization, case):
    inputs, grad_y = make_inputs(case, device)
    options = dict(discretization=discretization, delta_softplus=case.fused, reverse=case.reverse)
    actual = compute_gradients(selective_scan, inputs, grad_y, **options)
    exact_inputs = {name: tensor.double() for name, tensor in inputs.items()}
    expected = compute_gradients(selective_scan_reference, exact_inputs, grad_y.double(), **options)

    assert actual["y"].dtype == inputs["u"].dtype
    for name, exact in expected.items():
        tolerance = TOLERANCES[actual[name].dtype]
        if case.dtypes[0] != torch.float32:
            tolerance = TOLERANCES[case.dtypes[0]]
        absolute_tolerance = tolerance * exact.abs().max().item()
        # Δ's gradient has terms of both signs even in a sweep.
        if case.sweep and not name.startswith("delta"):
            absolute_tolerance = 1e-20
        torch.testing.assert_close(
            actual[name].double(),
            exact,
            rtol=tolerance,
            atol=absolute_tolerance,
            msg=f"{name}: {{}}".format,
        )


@parametrize_backends
def test_inference_output_equals_training_output(device, discretization):
    inputs, _ = make_inputs(Case((1, 34, 3, 2)), device)
    without_states = selective_scan(**inputs, discretization=discretization)
    inputs["u"].requires_grad_()
    assert torch.equal(without_states, selective_scan(**inputs, discretization=discretization))


@parametrize_backends
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
@pytest.mark.parametrize("name", [*SEQUENCES, "A", "D", "delta_bias"])
def test_nan_propagates_to_dependent_outputs(device, discretization, name):
    inputs, _ = make_inputs(Case((1, 3, 3, 2), fused=True), device)
    inputs[name][(0, 1, 1) if name in SEQUENCES else 1] = torch.nan
    options = dict(discretization=discretization, delta_softplus=True)
    expected = selective_scan_reference(**inputs, **options).isnan()
    assert 0 < expected.sum() < expected.numel()
    assert torch.equal(selective_scan(**inputs, **options).isnan(), expected)


@pytest.mark.parametrize(
    ("backend", "installed", "device_type", "dtype", "discretization", "reason"),
    [
        ("numba", True, "cuda", torch.float32, "zoh", "needs a cpu device"),
        ("numba", True, "cpu", torch.float64, "zoh", "float64"),
        ("triton", False, "cuda", torch.float32, "zoh", "triton is not installed"),
        ("mamba_ssm", False, "cuda", torch.float32, "euler", "mamba_ssm is not installed"),
        ("mamba_ssm", True, "cuda", torch.float32, "zoh", "only discretization='euler'"),
        ("mamba_ssm", True, "cpu", torch.float32, "euler", "needs a cuda device"),
    ],
)
def test_a_forced_backend_that_cannot_run_reports_the_reason(
    monkeypatch, backend, installed, device_type, dtype, discretization, reason
):
    monkeypatch.setattr(backends, "_find_package", lambda package: installed)
    with use_backend(backend), pytest.raises(UserError, match=f"{backend} backend.*{reason}"):
        resolve_backend(torch.device(device_type), dtype, discretization)


def test_triton_on_a_cpu_is_rejected_outside_the_interpreter(monkeypatch):
    pytest.importorskip("triton")
    inputs, _ = make_inputs(Case((1, 1, 1, 1)), "cpu")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with use_backend("triton"), pytest.raises(UserError, match="needs a cuda device"):
        selective_scan(**inputs)


def test_use_backend_affects_only_the_current_thread():
    set_backend("torch")
    with ThreadPoolExecutor(1) as executor, use_backend("reference"):
        assert executor.submit(get_backend).result() == "torch"
        with use_backend(None):
            assert get_backend() == "reference"
    assert get_backend() == "torch"


def test_one_record_adds_a_backend(monkeypatch):
    record = backends.Backend(".reference", "selective_scan_reference", device_type="cpu")
    monkeypatch.setitem(backends.BACKEND_TABLE, "custom", record)
    monkeypatch.setitem(backends.BACKEND_TABLE, "torch", record._replace(is_automatic=False))
    inputs = {name: x.double() for name, x in make_inputs(Case((1, 3, 2, 2)), "cpu")[0].items()}
    assert resolve_backend(torch.device("cpu"), torch.float64) == "custom"
    assert torch.equal(selective_scan(**inputs), selective_scan_reference(**inputs))


@pytest.mark.parametrize(
    ("capability", "compiler", "has_header", "reason"),
    [
        ((7, 5), sys.executable, True, None),
        ((6, 1), sys.executable, True, "compute capability 7.0, and cuda has 6.1"),
        ((9, 0), "missing-compiler", True, "C compiler"),
        ((9, 0), sys.executable, False, "Python.h"),
    ],
)
def test_auto_selects_triton_only_where_it_compiles(
    monkeypatch, tmp_path, request, capability, compiler, has_header, reason
):
    if has_header:
        (tmp_path / "Python.h").touch()
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(backends, "_find_package", lambda package: True)
    monkeypatch.setattr(backends.sysconfig, "get_path", lambda *_: str(tmp_path))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    backends._find_triton_problem.cache_clear()
    request.addfinalizer(backends._find_triton_problem.cache_clear)
    assert resolve_backend(torch.device("cuda")) == ("torch" if reason else "triton")
    if reason:
        with use_backend("triton"), pytest.raises(UserError, match=reason):
            resolve_backend(torch.device("cuda"))
