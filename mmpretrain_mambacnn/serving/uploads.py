"""Receive request bodies within limits on size, time and total memory."""

import asyncio
from contextlib import suppress

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

MAX_UPLOAD_BYTES = 40_000_000
MAX_BUFFERED_BYTES = 16 * MAX_UPLOAD_BYTES
UPLOAD_TIMEOUT_SECONDS = 120


class UploadReceiver:
    """Buffer concurrent uploads, so that stalled ones delay neither others nor shutdown.

    An upload counts only for the bytes that it has sent. Above `MAX_BUFFERED_BYTES` in all, the
    uploads that have been idle longest are canceled.
    """

    def __init__(self) -> None:
        # Ordered from the least recently active upload to the most.
        self._byte_counts: dict[asyncio.Task[bytes], int] = {}

    async def receive_body(self, request: Request) -> bytes:
        """Return the body of `request`, or raise status 408, 413 or 415."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise HTTPException(415, "Send the image as the raw body, as curl --data-binary does.")
        _validate_upload_size(int(request.headers.get("content-length", 0)))
        task = asyncio.create_task(self._read_body(request))
        self._byte_counts[task] = 0
        try:
            await asyncio.wait([task], timeout=UPLOAD_TIMEOUT_SECONDS)
            if task.done() and not task.cancelled():
                with suppress(ClientDisconnect):
                    return task.result()
            raise HTTPException(408, "The upload did not finish in time.", {"Connection": "close"})
        finally:
            self._cancel_upload(task)

    def cancel_uploads(self) -> None:
        """End every unfinished upload with status 408."""
        for task in list(self._byte_counts):
            self._cancel_upload(task)

    def _cancel_upload(self, task: asyncio.Task[bytes]) -> None:
        task.cancel()
        self._byte_counts.pop(task, None)

    async def _read_body(self, request: Request) -> bytes:
        content, task = bytearray(), asyncio.current_task()
        assert task is not None
        async for chunk in request.stream():
            content += chunk
            _validate_upload_size(len(content))
            self._byte_counts.pop(task, None)
            self._byte_counts[task] = len(content)
            while sum(self._byte_counts.values()) > MAX_BUFFERED_BYTES:
                self._cancel_upload(next(item for item, size in self._byte_counts.items() if size))
        return bytes(content)


def _validate_upload_size(byte_count: int) -> None:
    if byte_count > MAX_UPLOAD_BYTES:
        raise HTTPException(413, f"The file is larger than {MAX_UPLOAD_BYTES // 10**6} MB.")
