"""Serve the web page and the HTTP API."""

from pathlib import Path

from ..engine.runtime import keep_freed_memory
from ..errors import require_extra
from ..inference.predictor import Predictor


def serve(
    model: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    device: str | None = None,
) -> None:
    """Serve predictions over HTTP until the process is interrupted.

    Args:
        model: A checkpoint, a work directory or a zoo name. The shipped model by default.
        host: The address to listen on. There is no authentication or encryption.
        port: The TCP port, or 0 for any free one.
        device: The torch device. The fastest available one by default.

    Raises:
        UserError: If the port is unavailable or the model is unreadable.
    """
    require_extra("serve", "fastapi", "uvicorn")
    from ..serving.server import create_listener, run_server

    keep_freed_memory()
    with create_listener(host, port) as listener:
        run_server(Predictor(model, device), listener)
