"""Fetch the pinned version of onnxruntime-web with npm."""

import base64
import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError

RUNTIME_PACKAGE = "onnxruntime-web@1.31.1"
# From `npm view onnxruntime-web@1.31.1 dist.integrity`.
_PACKAGE_SHA512 = (
    "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
)
_MEMBER_NAMES = ("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm")
_NPM_TIMEOUT_SECONDS = 900


class WebRuntime(NamedTuple):
    """The CPU build of onnxruntime-web: its ES module and its WebAssembly binary."""

    script: bytes
    wasm: bytes


def fetch_web_runtime() -> WebRuntime:
    """Download `RUNTIME_PACKAGE`, or take it from npm's cache. None of its code runs here.

    Raises:
        UserError: If npm is missing or fails, or if the package has another checksum.
    """
    with tempfile.TemporaryDirectory() as directory:
        archive_path = _download_package(Path(directory))
        digest = base64.b64encode(hashlib.sha512(archive_path.read_bytes()).digest()).decode()
        if digest != _PACKAGE_SHA512:
            raise UserError(
                f"The {RUNTIME_PACKAGE} that npm fetched does not have the pinned checksum. "
                "Check `npm config get registry`."
            )
        with tarfile.open(archive_path) as archive:
            members = (archive.extractfile(f"package/dist/{name}") for name in _MEMBER_NAMES)
            return WebRuntime(*(member.read() for member in members if member))


def _download_package(directory: Path) -> Path:
    """Run `npm pack` in the empty `directory`, and return the path of the archive."""
    if (npm := shutil.which("npm")) is None:
        raise UserError(
            f"npm is not on PATH. The web app needs it once, to fetch {RUNTIME_PACKAGE}. "
            "Install Node.js, which includes npm: https://nodejs.org"
        )
    command = [npm, "pack", RUNTIME_PACKAGE, "--ignore-scripts", "--prefer-offline"]
    options = ["--loglevel=error", "--update-notifier=false"]
    try:
        process = subprocess.run(
            [*command, *options],
            cwd=directory,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_NPM_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"npm could not fetch {RUNTIME_PACKAGE}: {error}") from error
    archive_path = next(directory.glob("*.tgz"), None)
    if process.returncode or archive_path is None:
        raise UserError(
            f"npm could not fetch {RUNTIME_PACKAGE}. Check the network connection.\n"
            f"{process.stderr.strip()}"
        )
    return archive_path
