"""The Triton kernels compile for three generations of GPU, with none present.

Triton chooses its interpreter at import, so the compiling runs this file as a program.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

triton = pytest.importorskip("triton")

# Architecture, dtype, the exact hold, and the fused options.
VARIANTS = [
    (75, torch.float16, False, False),
    (80, torch.float32, True, True),
    (90, torch.bfloat16, True, True),
]
POINTERS = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16"}


class CompileOnly:
    """Stands in for a kernel: a launch compiles it, specialised as a real launch would be."""

    def __init__(self, kernel, architecture):
        self.kernel, self.architecture = kernel, architecture

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *positional, num_warps, enable_fp_fusion, **named):
        from triton.backends.compiler import GPUTarget

        named |= zip(self.kernel.arg_names, positional, strict=False)
        signature, constants, hints = {}, {}, {}
        for index, name in enumerate(self.kernel.arg_names):
            value = named[name]
            if name.isupper() or (isinstance(value, int) and value == 1):
                signature[name], constants[name] = "constexpr", value
                continue
            signature[name] = POINTERS[value.dtype] if torch.is_tensor(value) else "i32"
            if torch.is_tensor(value) or value % 16 == 0:
                hints[(index,)] = [["tt.divisibility", 16]]
        binary = triton.compile(
            triton.compiler.ASTSource(self.kernel, signature, constants, hints),
            target=GPUTarget("cuda", self.architecture, 32),
            options=dict(num_warps=num_warps, enable_fp_fusion=enable_fp_fusion),
        )
        print(f"sm_{self.architecture} {binary.name} {get_kernel_resources(binary.asm['cubin'])}")


def get_kernel_resources(cubin):
    program = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        usage = subprocess.check_output([program, "--dump-resource-usage", file.name], text=True)
    return re.search(r"REG:\d+ STACK:\d+", usage).group()


def compile_scan(architecture, dtype, zoh, fused):
    from mmpretrain_mambacnn.ops.triton import scan as triton_scan

    u, B = torch.zeros(2, 196, 512, dtype=dtype), torch.zeros(2, 196, 16, dtype=dtype)
    A, D, states = torch.zeros(512, 16), torch.zeros(512), torch.zeros(1)
    kernels = {
        name: CompileOnly(getattr(triton_scan, name), architecture)
        for name in ("forward_kernel", "backward_kernel")
    }
    with patch.multiple(triton_scan, **kernels):
        for run in (triton_scan.forward, triton_scan.backward):
            run(u, u, A, B, B, D, D, u if fused else None, zoh, fused, fused, u, states)


def test_the_kernels_compile_and_stay_in_registers():
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    result = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    found = re.findall(r"sm_(\d+) (\w+)_kernel REG:\d+ STACK:(\d+)", result.stdout)
    # Bytes spilled by each thread. A little comes and goes with the compiler version.
    assert all(int(spilled) <= 256 for *_, spilled in found), result.stdout
    assert [entry[:2] for entry in found] == [
        (architecture, kernel)
        for architecture in ("75", "80", "90")
        for kernel in ("forward", "backward")
    ]


if __name__ == "__main__":
    for variant in VARIANTS:
        compile_scan(*variant)
