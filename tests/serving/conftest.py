"""A model with known outputs, both backends on loopback, and a browser."""

import os
import shutil
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import onnx.parser
import pytest
from playwright.sync_api import expect, sync_playwright

from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.io.onnx_file import OnnxMetadata, write_onnx_file
from mmpretrain_mambacnn.models.outputs import UNCERTAINTY_REASONS
from mmpretrain_mambacnn.serving.server import PredictionServer
from mmpretrain_mambacnn.serving.static_app import write_static_app
from mmpretrain_mambacnn.serving.web_runtime import fetch_web_runtime

# The probabilities are the means of red and green in the image's top half, so a wrong rotation
# changes them. The heat map is red's mean in each quadrant.
COLOR_MODEL = """
<ir_version: 8, opset_import: ["" : 18]>
colors (uint8[N, H, W, 3] image) => (
    float[N, 2] probabilities, bool[N] uncertain, int64[N] reason,
    float[N, 4] evidence_box, float[N, 2, 2] heat_map
) <
    float scale = {255}, float threshold = {0.5}, int64 unknown_condition = {2},
    int64[2] starts = {0, 0}, int64[2] ends = {2, 32}, int64[2] axes = {1, 2},
    int64[2] spatial_axes = {2, 3}, int64[1] class_axis = {1}, int64 red = {0},
    float[2, 4] zeros = {0, 0, 0, 0, 0, 0, 0, 0}, float[4] box = {0, 0, 0.5, 0.5}
> {
    values = Cast<to = 1>(image)
    scaled = Div(values, scale)
    planes = Transpose<perm = [0, 3, 1, 2]>(scaled)
    top_half = Slice(planes, starts, ends, axes)
    probabilities = ReduceMean<keepdims = 0>(top_half, spatial_axes)
    confidence = ReduceMax<keepdims = 0>(probabilities, class_axis)
    uncertain = Less(confidence, threshold)
    flags = Cast<to = 7>(uncertain)
    reason = Mul(flags, unknown_condition)
    origins = MatMul(probabilities, zeros)
    evidence_box = Add(origins, box)
    quadrants = AveragePool<kernel_shape = [32, 32], strides = [32, 32]>(planes)
    heat_map = Gather<axis = 1>(quadrants, red)
}
"""


def require_program(name):
    path = os.environ.get(name.upper()) or shutil.which(name)
    if not path and not os.environ.get("CI"):
        pytest.skip(f"needs {name} on PATH")
    return path


@pytest.fixture(scope="session")
def write_color_model():
    def write_model(path, red_class="septoria_leaf_spot"):
        metadata = OnnxMetadata(
            classes=(red_class, "healthy"),
            input_size=64,
            synthetic=True,
            reasons=UNCERTAINTY_REASONS,
            min_side=128,
        )
        write_onnx_file(path, onnx.parser.parse_model(COLOR_MODEL), metadata)
        return path

    return write_model


@pytest.fixture(scope="session")
def color_model(write_color_model, tmp_path_factory):
    return write_color_model(tmp_path_factory.mktemp("model") / "colors.onnx")


@pytest.fixture(scope="session")
def start_server():
    @contextmanager
    def run_server(predictor, port=0):
        server = PredictionServer(predictor, ["127.0.0.1"])
        with socket.create_server(("127.0.0.1", port)) as listener:
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                thread.join()

    return run_server


@pytest.fixture(scope="session")
def color_predictor(color_model):
    with pytest.warns(UserWarning, match="synthetic"):
        return Predictor(color_model, "cpu")


@pytest.fixture(scope="module")
def server_url(start_server, color_predictor):
    with start_server(color_predictor) as url:
        yield url


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def start_static_host():
    @contextmanager
    def run_host(directory, handler=QuietHandler):
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=directory)) as host:
            threading.Thread(target=host.serve_forever, args=(0.05,)).start()
            try:
                yield f"http://127.0.0.1:{host.server_port}"
            finally:
                host.shutdown()

    return run_host


@pytest.fixture(scope="session")
def web_runtime():
    require_program("npm")
    return fetch_web_runtime()


@pytest.fixture(scope="session")
def app_directory(color_model, web_runtime, tmp_path_factory):
    """An exported app. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("host") / "app"
    write_static_app(directory, color_model, web_runtime)
    return directory


@pytest.fixture(scope="module")
def device_url(start_static_host, app_directory):
    with start_static_host(app_directory.parent) as url:
        yield f"{url}/app/"  # Hosts such as GitHub Pages serve a site below a path.


@pytest.fixture(scope="module")
def browser():
    executable_path = require_program("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A phone-sized page with empty storage. An uncaught script error fails the test."""
    with browser.new_context(viewport=dict(width=360, height=740)) as context:
        errors = []
        context.on("weberror", lambda event: errors.append(event.error))
        yield context.new_page()
    assert not errors
