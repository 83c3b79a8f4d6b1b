"""The HTTP routes: the page and the prediction API."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from starlette.middleware.trustedhost import TrustedHostMiddleware

from ..errors import UserError
from ..inference.predictor import Predictor
from ..io.images import MAX_JPEG_PIXELS, MAX_PIXELS
from .batching import RequestBatcher
from .page_files import CONFIG_NAME, MEDIA_TYPES, build_page_config, build_page_files
from .uploads import MAX_UPLOAD_BYTES, UploadReceiver

MAX_QUEUED_REQUESTS = 16

# The rest of the policy is in index.html, where it also applies to the exported app.
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(predictor: Predictor, allowed_hosts: list[str], uploads: UploadReceiver) -> FastAPI:
    """Build the application, which rejects a Host header that is not in `allowed_hosts`."""
    # FastAPI's documentation pages would load scripts from a CDN.
    app = FastAPI(title="Mamba-CNN", docs_url=None, redoc_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts)
    batcher, queue_slots = RequestBatcher(predictor), asyncio.Semaphore(MAX_QUEUED_REQUESTS)
    limits = dict(
        upload_bytes=MAX_UPLOAD_BYTES,
        pixels=MAX_PIXELS,
        jpeg_pixels=MAX_JPEG_PIXELS,
        waiting=MAX_QUEUED_REQUESTS,
    )
    config = build_page_config("server", predictor.classes, predictor.synthetic)
    files = build_page_files() | {CONFIG_NAME: json.dumps(config | dict(limits=limits)).encode()}

    @app.middleware("http")
    async def add_headers(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await call_next(request)
        response.headers.update(_RESPONSE_HEADERS)
        return response

    @app.get("/api/model")
    async def describe_model() -> dict[str, Any]:
        """Return the model's classes and the server's limits."""
        return dict(classes=predictor.classes, synthetic=predictor.synthetic, limits=limits)

    @app.post("/api/predict")
    async def predict_image(
        request: Request, name: str = "photo", explain: bool = False, preview: bool = False
    ) -> dict[str, Any]:
        """Classify the image in the request body."""
        content = await uploads.receive_body(request)
        # Only a complete upload takes a slot.
        if queue_slots.locked():
            raise HTTPException(503, "The server is busy. Retry shortly.", {"Retry-After": "1"})
        async with queue_slots:
            try:
                return await batcher.predict(content, name, explain=explain, preview=preview)
            except UserError as error:
                raise HTTPException(422, str(error)) from error

    async def get_page_file(request: Request) -> Response:
        name = request.scope["path"][1:] or "index.html"
        return Response(files[name], media_type=MEDIA_TYPES[Path(name).suffix])

    for file_name in ("", *files):
        app.add_route(f"/{file_name}", get_page_file, include_in_schema=False)
    return app
