import asyncio
import base64
import http.client
import io
import mimetypes
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import numpy as np
import pytest
from PIL import Image

from mmpretrain_mambacnn.apis.predict import predict
from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.apis.serve import serve
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.inference.symptoms import SYMPTOMS
from mmpretrain_mambacnn.serving import app, uploads
from mmpretrain_mambacnn.serving.batching import RequestBatcher

pytestmark = pytest.mark.filterwarnings("ignore:These weights were trained on synthetic")


def encode_png(color, size=(64, 64), mode="RGB"):
    Image.new(mode, size, color).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def decode_data_url(url):
    return Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/jpeg;base64,"))))


def send_request(method, url, **options):
    return httpx.request(method, url, timeout=120, trust_env=False, **options)


def post_image(url, content, **options):
    return send_request("POST", f"{url}/api/predict", content=content, **options)


def start_stalled_upload(url, byte_count=1):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/api/predict", bytes(byte_count), {"content-length": "100000"})
    return closing(connection)


@pytest.mark.slow
def test_concurrent_clients_get_their_own_predictions(
    start_server, finished_work_dir, dataset_directory
):
    predictor = Predictor(finished_work_dir, "cpu")
    paths = sorted(dataset_directory.glob("*/*"))[::3]
    with start_server(predictor) as url, ThreadPoolExecutor(8) as clients:

        def request_record(path):
            return post_image(url, path.read_bytes(), params=dict(name=str(path))).json()

        records = list(clients.map(request_record, paths))
        response = post_image(url, paths[0].read_bytes(), params=dict(explain=True))
    for record, expected in zip(records, predict(paths, predictor), strict=True):
        assert record["path"] == expected.path
        assert record["probabilities"] == pytest.approx(expected.probabilities, abs=1e-5)
    assert decode_data_url(response.json()["explanation"]).size == (1024, 512)


def test_queued_images_share_a_batch_and_an_invalid_one_fails_alone(color_predictor, monkeypatch):
    batch_sizes, classify_images = [], color_predictor.classify_images

    def record_batch_size(images, names):
        batch_sizes.append(len(images))
        return classify_images(images, names)

    monkeypatch.setattr(color_predictor, "classify_images", record_batch_size)
    bodies = [b"text", *(encode_png((0, green, 0)) for green in range(10))]

    async def predict_concurrently():
        batcher = RequestBatcher(color_predictor)
        requests = (batcher.predict(body, "image") for body in bodies)
        return await asyncio.gather(*requests, return_exceptions=True)

    error, *records = asyncio.run(predict_concurrently())
    assert isinstance(error, UserError)
    assert [round(255 * record["probabilities"]["healthy"]) for record in records] == [*range(10)]
    assert sum(batch_sizes) == 10
    assert len(batch_sizes) < 10


def test_only_a_diagnosis_has_symptoms_and_a_heat_map(server_url):
    diseased, uncertain = (
        post_image(server_url, encode_png(color, (1280, 960)), params=dict(preview=True)).json()
        for color in [(204, 0, 0), (100, 0, 0)]
    )
    assert diseased["symptoms"] == SYMPTOMS["septoria_leaf_spot"]
    np.testing.assert_allclose(diseased["heat_map"], np.full((2, 2), 0.8), atol=0.01)
    assert decode_data_url(diseased["preview"]).size == (640, 480)
    assert uncertain["reason"] == "unknown_condition"
    assert not {"symptoms", "heat_map"} & uncertain.keys()


def test_invalid_requests_get_the_documented_statuses(server_url, monkeypatch):
    for content, detail in [
        (b"hello", "not a JPEG"),
        (encode_png(0, (9000, 9000), "1"), "megapixels"),
    ]:
        response = post_image(server_url, content)
        assert response.status_code == 422
        assert detail in response.json()["detail"]
    assert post_image(server_url, None, files=dict(file=b"x")).status_code == 415
    assert post_image(server_url, b"", headers=dict(host="elsewhere.example")).status_code == 400
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 1000)
    assert post_image(server_url, bytes(1001)).status_code == 413
    assert post_image(server_url, iter([bytes(600)] * 2)).status_code == 413  # No Content-Length.


def test_media_types_ignore_the_system_table(server_url, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    response = send_request("GET", f"{server_url}/page.js")
    assert response.headers["content-type"] == "text/javascript; charset=utf-8"
    schema = send_request("GET", f"{server_url}/openapi.json").json()
    assert set(schema["paths"]) == {"/api/model", "/api/predict"}


def test_stalled_uploads_do_not_block_other_requests(server_url):
    with ExitStack() as stack:
        for _ in range(3 * app.MAX_QUEUED_REQUESTS):
            stack.enter_context(start_stalled_upload(server_url))
        assert post_image(server_url, encode_png("lime")).json()["label"] == "healthy"


def test_stalled_upload_times_out(server_url, monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_TIMEOUT_SECONDS", 0.1)
    with start_stalled_upload(server_url) as connection:
        assert connection.getresponse().status == 408


def test_memory_limit_cancels_the_idle_upload(server_url, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_BUFFERED_BYTES", 5000)
    with start_stalled_upload(server_url, 4990) as connection:
        send_request("GET", f"{server_url}/api/model")  # The server reads the stalled bytes first.
        assert post_image(server_url, encode_png("lime")).status_code == 200
        assert connection.getresponse().status == 408


def test_full_queue_returns_503_and_recovers(start_server, color_predictor, monkeypatch):
    is_started, may_finish = threading.Event(), threading.Event()
    load_image = color_predictor.load_image

    def block_and_load(source):
        is_started.set()
        may_finish.wait(60)
        return load_image(source)

    monkeypatch.setattr(color_predictor, "load_image", block_and_load)
    monkeypatch.setattr(app, "MAX_QUEUED_REQUESTS", 1)
    content = encode_png("lime")
    with start_server(color_predictor) as url, ThreadPoolExecutor(1) as client:
        first = client.submit(post_image, url, content)
        assert is_started.wait(60)
        second = post_image(url, content)
        may_finish.set()
        assert (second.status_code, second.headers["retry-after"]) == (503, "1")
        assert first.result().status_code == post_image(url, content).status_code == 200


def test_port_in_use_is_reported(server_url):
    port = int(server_url.rpartition(":")[2])
    with pytest.raises(UserError, match=f"Cannot listen on .*port={port}"):
        serve(port=port)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_ends_stalled_uploads(color_model):
    command = [sys.executable, "-m", "mmpretrain_mambacnn", "serve", "--port", "0"]
    with subprocess.Popen(
        [*command, "--model", color_model],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with start_stalled_upload(url) as connection:
                assert post_image(url, encode_png("lime")).status_code == 200
                process.send_signal(signal.SIGINT)
                assert connection.getresponse().status == 408
                stderr = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in stderr
