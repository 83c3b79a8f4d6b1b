"""Bind a socket and run the HTTP application on it."""

import asyncio
import io
import ipaddress
import socket

import uvicorn
from PIL import Image

from ..errors import UserError
from ..inference.predictor import Predictor
from .app import create_app
from .batching import RequestBatcher
from .uploads import UploadReceiver

# After Ctrl-C, the time that complete uploads have to get their predictions.
_SHUTDOWN_TIMEOUT_SECONDS = 5


class PredictionServer(uvicorn.Server):
    """A server for `predictor` that cancels unfinished uploads when it shuts down."""

    def __init__(self, predictor: Predictor, allowed_hosts: list[str]) -> None:
        self._uploads = UploadReceiver()
        app = create_app(predictor, allowed_hosts, self._uploads)
        timeout = _SHUTDOWN_TIMEOUT_SECONDS
        super().__init__(
            uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=timeout)
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._uploads.cancel_uploads()
        await super().shutdown(sockets)


def create_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket, or raise `UserError` if the address is unavailable."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on host={host!r}, port={port}: {error}.") from error


def run_server(predictor: Predictor, listener: socket.socket) -> None:
    """Warm up `predictor`, print the URL, and serve on `listener` until interrupted."""
    address, port = listener.getsockname()[:2]
    url_host = f"[{address}]" if ":" in address else address
    # On loopback, checking the Host header prevents DNS rebinding.
    hosts = ["localhost", url_host] if ipaddress.ip_address(address).is_loopback else ["*"]
    Image.new("RGB", (64, 64)).save(blank_image := io.BytesIO(), "PNG")
    asyncio.run(RequestBatcher(predictor).predict(blank_image.getvalue(), "warm-up", preview=True))
    print(f"Open http://{url_host}:{port}", flush=True)
    PredictionServer(predictor, hosts).run([listener])
