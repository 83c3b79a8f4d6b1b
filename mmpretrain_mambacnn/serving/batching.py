"""Run predictions off the event loop, batching the requests that are queued together."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..errors import UserError
from ..inference.heat_maps import HeatMapOptions
from ..inference.prediction import Prediction
from ..inference.predictor import Predictor
from .responses import create_response


@dataclass(eq=False)
class _Job:
    image: np.ndarray
    name: str
    needs_heat_map: bool
    prediction: Prediction | None = None


class RequestBatcher:
    """Decode and classify on one thread: torch uses every core, and decoding needs memory."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self._executor = predictor, ThreadPoolExecutor(1)
        self._queued_jobs: list[_Job] = []

    async def predict(
        self, content: bytes, name: str, *, explain: bool = False, preview: bool = False
    ) -> dict[str, object]:
        """Classify an encoded image, and return the result of `create_response`."""
        run = partial(asyncio.get_running_loop().run_in_executor, self._executor)
        job = _Job(
            await run(self.predictor.load_image, io.BytesIO(content)), name, explain or preview
        )
        self._queued_jobs.append(job)
        try:
            prediction = await run(self._classify_queued_jobs, job)
        finally:
            self._queued_jobs.remove(job)
        respond = partial(create_response, self.predictor, content, job.image, prediction)
        # A plain response needs no computation, so it does not queue behind the next batch.
        return await run(respond, explain, preview) if explain or preview else respond()

    def _classify_queued_jobs(self, job: _Job) -> Prediction:
        if job.prediction is None:  # Otherwise it was in an earlier job's batch.
            batch = [
                item
                for item in self._queued_jobs.copy()
                if item.prediction is None and item.needs_heat_map == job.needs_heat_map
            ]
            for item, prediction in zip(batch, self._classify_batch(batch), strict=True):
                item.prediction = prediction
        assert job.prediction is not None
        return job.prediction

    def _classify_batch(self, batch: list[_Job]) -> list[Prediction]:
        images, names = [job.image for job in batch], [job.name for job in batch]
        if batch[0].needs_heat_map:
            with suppress(UserError):  # A backbone without feature maps has no heat map.
                return self.predictor.classify_images(images, names, HeatMapOptions())
        return self.predictor.classify_images(images, names)
