"""The page in headless Chromium. The model is `COLOR_MODEL` of conftest.py unless stated."""

import csv
import io
import re
import shutil
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect
from tiny import run_python

from mmpretrain_mambacnn.apis.predict import predict
from mmpretrain_mambacnn.inference.symptoms import SYMPTOMS
from mmpretrain_mambacnn.serving.static_app import write_static_app
from mmpretrain_mambacnn.serving.uploads import MAX_UPLOAD_BYTES

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:These weights were trained on synthetic"),
]
DISEASED, HEALTHY, UNCERTAIN = (204, 0, 0), (0, 230, 0), (102, 0, 255)
PREDICT_ROUTE = "**/api/predict*"


@pytest.fixture(params=["server_url", "device_url"])
def url(request):
    return request.getfixturevalue(request.param)


def encode_image(image, image_format="PNG", **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def add_files(page, contents):
    """Select files in the page. A value of `contents` is a file's bytes, or an image's color."""
    files = []
    for name, content in contents.items():
        if isinstance(content, tuple):
            content = encode_image(Image.new("RGB", (80, 60), content))
        files.append(dict(name=name, mimeType="image/jpeg", buffer=content))
    page.set_input_files("#files", files)


def wait_for_results(page, count):
    expect(page.locator("#progress-text")).to_contain_text(f"{count} of {count} photo")


def download_rows(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    content = Path(download.value.path()).read_bytes()
    assert content.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_walk_is_summarized_stored_and_exported(page, url):
    requested_urls = []
    page.context.on("request", lambda request: requested_urls.append(request.url))
    page.goto(url)
    page.get_by_label("Row or plot").fill("B-09")
    add_files(page, {'<b>é</b>, "x".jpg': HEALTHY, "apple.jpg": UNCERTAIN, "notes.txt": b"text"})
    page.get_by_role("button", name="Next").click()
    add_files(page, {"=1+1.jpg": DISEASED, "last.jpg": HEALTHY})
    wait_for_results(page, 5)
    page.reload()

    expect(page.locator("article h3")).to_have_text(
        ["Septoria leaf spot", "Not sure", "No answer", "Healthy", "Healthy"]
    )
    expect(page.locator("#counts b")).to_have_text(["1", "1", "2", "1"])
    expect(page.locator("#plots tbody tr")).to_have_text(["B-10septoria leaf spot101", "B-09011"])
    expect(page.locator("#latest")).to_have_text("Last: Healthy, 90%")
    expect(page.locator("#plot")).to_have_value("B-10")
    expect(page.locator("#synthetic")).to_be_visible()
    expect(page.locator("article .name").last).to_have_text('<b>é</b>, "x".jpg')

    diseased, uncertain, error = (
        page.locator(f"article.{name}") for name in ("diseased", "uncertain", "error")
    )
    for text in (
        "Confidence 80%. It can be wrong.",
        "heat map shows what counted most",
        "box, at the top left",
        SYMPTOMS["septoria_leaf_spot"],
        "can look like bacterial spot",
    ):
        expect(diseased).to_contain_text(text, use_inner_text=True)
    alpha = "canvas => canvas.getContext('2d').getImageData(1, 1, 1, 1).data[3]"
    assert diseased.locator("canvas").evaluate(alpha) == pytest.approx(0.8 * 140, abs=1)
    expect(uncertain.locator("img")).to_have_js_property("naturalWidth", 80)
    expect(uncertain).to_contain_text("not a diagnosis. The plant may not be a tomato.")
    expect(uncertain.locator("canvas")).to_be_hidden()
    assert not re.search("septoria|%", uncertain.text_content(), re.IGNORECASE)
    expect(error).to_contain_text(re.compile("can't.* read"))
    expect(error).not_to_contain_text("server")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    columns = ("path", "status", "diagnosis", "confidence", "row_or_plot", "reason", "healthy")
    assert [tuple(row[name] for name in columns) for row in download_rows(page)] == [
        ('<b>é</b>, "x".jpg', "ok", "healthy", "0.9020", "B-09", "", "0.9020"),
        ("apple.jpg", "uncertain", "", "", "B-09", "unknown_condition", ""),
        ("notes.txt", "error", "", "", "B-09", "", ""),
        ("'=1+1.jpg", "ok", "septoria_leaf_spot", "0.8000", "B-10", "", "0.0000"),
        ("last.jpg", "ok", "healthy", "0.9020", "B-10", "", "0.9020"),
    ]
    assert all(item.startswith((url, "blob:")) for item in requested_urls)


def test_edits_reach_other_tabs_and_clearing_needs_confirmation(page, server_url):
    page.goto(server_url)
    add_files(page, {"a.jpg": DISEASED, "b.jpg": HEALTHY})
    wait_for_results(page, 2)
    other_tab = page.context.new_page()
    other_tab.goto(server_url)
    page.locator("article.diseased summary").click()
    page.locator("article.diseased input").fill("@north")
    page.keyboard.press("Enter")
    expect(other_tab.locator("article.diseased .plot-badge")).to_have_text("@north")
    page.get_by_role("button", name="Clear results").click()  # Playwright dismisses the dialog.
    assert [row["row_or_plot"] for row in download_rows(page)] == ["'@north", ""]

    page.on("dialog", lambda dialog: dialog.accept())
    page.locator("article.diseased").get_by_role("button", name="Remove").click()
    expect(other_tab.locator("article h3")).to_have_text(["Healthy"])
    page.get_by_role("button", name="Clear results").click()
    expect(other_tab.locator("article")).to_have_count(0)
    page.reload()
    add_files(page, {"c.jpg": HEALTHY})
    wait_for_results(page, 1)


def test_idle_tab_processes_pending_images_only_after_their_tab_closes(page, server_url):
    other_tab = page.context.new_page()
    for tab in (other_tab, page):
        tab.goto(server_url)
        expect(tab.locator("#privacy")).to_be_visible()
    page.route(PREDICT_ROUTE, lambda route: route.fulfill(status=503))
    with page.expect_request(PREDICT_ROUTE):
        add_files(page, {"a.jpg": DISEASED})
    page.wait_for_event("request")  # The first retry.
    expect(other_tab.locator("article h3")).to_have_text(["Waiting"])
    page.goto("about:blank")
    expect(other_tab.locator("article h3")).to_have_text(["Septoria leaf spot"])


def test_long_walk_is_paged_and_exported_whole(page, server_url):
    page.goto(server_url)
    add_files(page, {f"{index}.jpg": HEALTHY for index in range(52)})
    wait_for_results(page, 52)
    expect(page.locator("article")).to_have_count(50)
    assert [row["path"] for row in download_rows(page)] == [f"{index}.jpg" for index in range(52)]
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("article")).to_have_count(52)


def test_page_works_without_storage(page, server_url):
    page.add_init_script("indexedDB.open = () => { throw new DOMException('', 'SecurityError') }")
    page.goto(server_url)
    add_files(page, {"a.jpg": DISEASED})
    expect(page.locator("article.diseased img")).to_be_visible()
    expect(page.locator("#storage-warning")).to_be_visible()


@pytest.mark.parametrize("name", ["app.json", "page.js", "store.js", "page.css"])
def test_page_recovers_from_a_failed_request_during_load(page, server_url, name):
    page.route(f"**/{name}", lambda route: route.abort(), times=1)
    page.goto(server_url)
    expect(page.locator("#privacy")).to_be_visible()
    expect(page.locator("#controls")).to_have_css("position", "fixed")
    add_files(page, {"a.jpg": HEALTHY})
    expect(page.locator("article h3")).to_have_text(["Healthy"])


def test_no_image_is_lost_while_the_server_is_down(page, start_server, color_predictor):
    with start_server(color_predictor) as url:
        page.goto(url)
        expect(page.locator("#privacy")).to_be_visible()
    add_files(page, {f"{index}.jpg": HEALTHY for index in range(30)})
    expect(page.locator("#connection")).to_contain_text("can't be reached")
    with start_server(color_predictor, int(url.rpartition(":")[2])):
        expect(page.locator("article.healthy")).to_have_count(30)
        expect(page.locator("#connection")).to_be_hidden()


def test_pending_image_survives_a_reload(page, server_url):
    page.route(PREDICT_ROUTE, lambda route: route.fulfill(status=503))
    page.goto(server_url)
    with page.expect_request(PREDICT_ROUTE):
        add_files(page, {"a.jpg": DISEASED})
    page.wait_for_event("request")  # The first retry.
    page.reload()
    expect(page.locator("#connection")).to_contain_text("busy")
    page.unroute(PREDICT_ROUTE)
    expect(page.locator("article h3")).to_have_text(["Septoria leaf spot"])


def test_silent_server_times_out_and_is_retried(page, server_url):
    page.clock.install()
    pending_routes = []
    page.route(PREDICT_ROUTE, lambda route: pending_routes.append(route))
    page.goto(server_url)
    with page.expect_request(PREDICT_ROUTE):
        add_files(page, {"a.jpg": HEALTHY})
    page.clock.fast_forward(16_000)
    expect(page.locator("#connection")).to_contain_text("not answering")
    for route in pending_routes:
        route.abort()
    page.unroute(PREDICT_ROUTE)
    expect(page.locator("article h3")).to_have_text(["Healthy"])


def test_server_error_ends_in_a_retry_button(page, server_url):
    page.route(PREDICT_ROUTE, lambda route: route.fulfill(status=500, body="Traceback"), times=3)
    page.goto(server_url)
    add_files(page, {"a.jpg": HEALTHY})
    expect(page.locator("article.error .advice")).to_contain_text("Something went wrong")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("article h3")).to_have_text(["Healthy"])


def test_deleted_and_oversized_files_do_not_report_a_server_error(page, server_url, tmp_path):
    blocked_routes = []
    page.route("**/app.json", lambda route: blocked_routes.append(route))
    page.goto(server_url)
    deleted, oversized = tmp_path / "deleted.jpg", tmp_path / "oversized.jpg"
    Image.new("RGB", (64, 64)).save(deleted)
    oversized.write_bytes(bytes(MAX_UPLOAD_BYTES + 1))
    page.set_input_files("#files", [deleted, oversized])
    expect(page.locator("article.pending")).to_have_count(2)
    deleted.unlink()
    blocked_routes[0].continue_()
    expect(page.locator("article.error .advice")).to_contain_text(
        ["larger than 40 MB", "moved or deleted"]
    )


def test_app_agrees_with_predict_on_unusual_images(page, device_url, color_predictor, tmp_path):
    rows, columns = np.mgrid[:1203, :1801]
    pixels = np.stack([140 + rows // 16 + columns // 50, columns // 20, rows // 8], -1)
    image, directory = Image.fromarray(pixels.astype(np.uint8)), tmp_path
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[ExifTags.Base.Orientation] = orientation
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2026:05:04 08:30:01"
        image.save(directory / f"{orientation}.jpg", exif=exif)
    Image.new("RGBA", (30, 20), (200, 0, 0, 128)).save(directory / "alpha.png")
    jpeg = encode_image(image, "JPEG")
    (directory / "no_end_marker.jpg").write_bytes(jpeg[:-2])
    paths = sorted(directory.iterdir())
    page.goto(device_url)
    page.set_input_files("#files", paths)
    add_files(page, {"large.png": encode_image(Image.new("1", (9000, 9000)))})
    add_files(page, {"truncated.jpg": jpeg[: len(jpeg) // 2]})
    wait_for_results(page, len(paths) + 2)

    *records, oversized, truncated = download_rows(page)
    for record, expected in zip(records, predict(paths, color_predictor), strict=True):
        actual = {name: float(record[name]) for name in expected.probabilities}
        assert actual == pytest.approx(expected.probabilities, abs=0.005)
    assert [record["capture_time"] for record in records] == ["2026-05-04 08:30:01"] * 8 + [""] * 2
    assert truncated["status"] == "error"
    assert "more than 80 megapixels" in oversized["message"]


def test_exported_checkpoint_works_offline(
    page, start_static_host, web_runtime, finished_work_dir, dataset_directory, tmp_path
):
    run_python("-m", "mmpretrain_mambacnn", "export-web", tmp_path, "--model", finished_work_dir)
    with start_static_host(tmp_path) as url:
        page.goto(url)
        expect(page.locator("#offline-status")).to_contain_text("Works offline")
        session = page.context.new_cdp_session(page)
        assert not session.send("Page.getAppManifest")["errors"]
    page.context.set_offline(True)  # The host has stopped too.
    page.reload()
    paths = sorted(dataset_directory.glob("*/*"))[::10]
    page.set_input_files("#files", paths)
    wait_for_results(page, len(paths))
    page.reload()
    expect(page.locator("article img[src]")).to_have_count(len(paths))

    for row, expected in zip(download_rows(page), predict(paths, finished_work_dir), strict=True):
        assert (row["path"], row["status"]) == (Path(expected.path).name, expected.status)
        if expected.status == "ok":
            actual = {name: float(row[name]) for name in expected.probabilities}
            assert actual == pytest.approx(expected.probabilities, abs=0.02)


def test_interrupted_download_resumes(page, start_static_host, app_directory):
    content, ranges = (app_directory / "onnxruntime.wasm").read_bytes(), []

    class InterruptingHandler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/onnxruntime.wasm"):
                return super().do_GET()
            ranges.append(self.headers["Range"])
            start = int(re.sub(r"\D", "", ranges[-1] or "0"))
            self.send_response(206 if start else 200)
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start:] if start else content[: len(content) // 2])

    with start_static_host(app_directory, InterruptingHandler) as url:
        page.goto(url)
        add_files(page, {"a.jpg": HEALTHY})
        expect(page.locator("article h3")).to_have_text(["Healthy"])
    assert [header is not None for header in ranges] == [False, True]


def test_update_reaches_an_installed_app_only_when_complete(
    page, start_static_host, app_directory, write_color_model, web_runtime, tmp_path
):
    directory = shutil.copytree(app_directory, tmp_path / "app")
    with start_static_host(directory) as url:
        page.goto(url)
        expect(page.locator("#privacy")).to_be_visible()
        write_static_app(
            directory, write_color_model(tmp_path / "new.onnx", "leaf_mold"), web_runtime
        )
        (model_path,) = directory.glob("*.onnx")
        model = model_path.read_bytes()
        model_path.write_bytes(model[:100])  # As during an upload to the host.
        with page.expect_event("requestfinished", lambda request: ".onnx" in request.url):
            page.reload()
        page.reload()
        add_files(page, {"a.jpg": DISEASED})
        expect(page.locator("article h3")).to_have_text(["Septoria leaf spot"])

        model_path.write_bytes(model)
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.reload()
        expect(page.locator("#update")).to_be_visible()
    assert not any(".wasm" in item for item in requested_urls)
    page.get_by_role("button", name="Use it now").click()
    expect(page.locator("#classes")).to_have_text("leaf mold, healthy")
    add_files(page, {"b.jpg": DISEASED})
    expect(page.locator("article h3")).to_have_text(["Leaf mold", "Septoria leaf spot"])


def test_installed_app_is_replaced_by_a_server_at_its_address(
    page, start_static_host, start_server, app_directory, color_predictor
):
    with start_static_host(app_directory) as url:
        page.goto(url)
        expect(page.locator("#privacy")).to_contain_text("never leave")
    with start_server(color_predictor, int(url.rpartition(":")[2])):
        page.reload()
        page.get_by_role("button", name="Use it now").click()
        expect(page.locator("#privacy")).to_contain_text("computer that serves")
