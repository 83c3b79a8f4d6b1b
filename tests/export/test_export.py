import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from mmpretrain.registry import MODELS
from PIL import Image
from tiny import REPOSITORY_ROOT

from mmpretrain_mambacnn.apis import export as export_api
from mmpretrain_mambacnn.apis.export import export
from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.cli import main
from mmpretrain_mambacnn.datasets import CLASSES
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.export import int8, weights
from mmpretrain_mambacnn.export.graph import iterate_graphs
from mmpretrain_mambacnn.inference.heat_maps import HeatMapOptions
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint, write_checkpoint
from mmpretrain_mambacnn.io.onnx_file import read_onnx_metadata
from mmpretrain_mambacnn.models import PixelClassifier

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:These weights")]
FIXED_SIZE = (90, 48)  # The model's size is 64, so one axis is reduced and the other enlarged.


def write_sensitive_checkpoint(work_dir, path, discretization):
    """Scale up the weights of a three-epoch run, whose scan barely affects its probabilities."""
    checkpoint = read_checkpoint(work_dir / "best.pth")
    checkpoint["meta"]["model"]["backbone"]["mamba"]["discretization"] = discretization
    for name, weight in checkpoint["state_dict"].items():
        if "x_proj" in name or name.startswith("head.fc"):
            weight *= 20
        if "dt_proj" in name and name.endswith("bias"):
            weight += 3
    write_checkpoint(path, checkpoint)
    return path


@pytest.fixture(scope="module")
def onnx_path(finished_work_dir, tmp_path_factory):
    """Return a default export. Its checkpoint has the same stem."""
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    export(path, write_sensitive_checkpoint(finished_work_dir, path.with_suffix(".pth"), "zoh"))
    return path


@pytest.fixture(scope="module")
def fixed_onnx_path(finished_work_dir, tmp_path_factory):
    """Return an export with a fixed size, detail outputs and Euler discretization."""
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    checkpoint = write_sensitive_checkpoint(finished_work_dir, path.with_suffix(".pth"), "euler")
    flags = ["--model", checkpoint, "--details", "--input-size", *FIXED_SIZE]
    assert main(["export", *map(str, [path, *flags])]) == 0
    return path


@pytest.fixture(scope="module")
def region_onnx_path(tmp_path_factory):
    """Return the export of a half-precision `RegionClassifier` that tiles only one noise image."""
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    config = dict(
        type="RegionClassifier",
        img_size=32,
        backbone=dict(
            type="TimmFeatures", model_name="test_vit", pretrained=False, img_size=32, depth=1
        ),
        head=dict(type="AttentionPoolClsHead", num_classes=5, in_channels=64, threshold=0.0),
        data_preprocessor=dict(mean=[120] * 3, std=[60] * 3, to_rgb=True),
    )
    torch.manual_seed(0)
    model = PixelClassifier(MODELS.build(config).half().float().eval(), 96)
    overviews = F.avg_pool2d(model.preprocess_pixels(torch.from_numpy(create_noise(2, 96, 96))), 3)
    logits = model.classifier.head.compute_wide_logits(model.classifier.backbone(overviews))
    meta = dict(
        model=dict(config, wide_threshold=logits.sigmoid().mean().item()),
        dataset_meta=dict(classes=CLASSES),
        test_pipeline=[dict(type="LoadPhoto"), dict(type="ResizeFrame", size=96)],
    )
    checkpoint = dict(meta=meta, state_dict=model.classifier.state_dict())
    write_checkpoint(path.with_suffix(".pth"), checkpoint)
    export(path, path.with_suffix(".pth"), input_size=(96, 96), details=True)
    return path


@pytest.fixture
def reuse_graph(onnx_path, monkeypatch):
    """Skip the slow conversion by returning the graph of `onnx_path`."""
    graph = onnx.load(onnx_path)
    graph.ClearField("metadata_props")
    monkeypatch.setattr(export_api, "convert_to_onnx", lambda *_: graph)
    for module in (int8, weights):  # The tiny model has no weight of the default size.
        monkeypatch.setattr(module, "MIN_INT8_WEIGHT_SIZE", 2000)


@pytest.fixture(scope="module")
def image_paths(dataset_directory):
    return [min((dataset_directory / name).iterdir()) for name in CLASSES]


def create_noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


def run_pytorch(onnx_path, pixels):
    with torch.no_grad():
        return Predictor(onnx_path.with_suffix(".pth"), "cpu").model(torch.from_numpy(pixels))


def predict_scores(model, images):
    return [list(prediction.probabilities.values()) for prediction in Predictor(model)(images)]


@pytest.mark.parametrize("shape", [(1, 64, 64), (7, 64, 64), (2, 333, 50)])
def test_onnxruntime_agrees_with_pytorch(onnx_path, shape):
    pixels = create_noise(*shape)
    probabilities, uncertain = onnxruntime.InferenceSession(onnx_path).run(None, {"image": pixels})
    expected = run_pytorch(onnx_path, pixels)
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-4)
    assert uncertain.tolist() == expected.uncertain.tolist()


def test_file_is_standard_and_self_contained(onnx_path):
    model = onnx.load(onnx_path)
    onnx.checker.check_model(model)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 18)]
    assert [output.name for output in model.graph.output] == ["probabilities", "uncertain"]
    assert sum(node.op_type == "Scan" for node in model.graph.node) == 2
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert (tuple(metadata["classes"]), metadata["input_size"]) == (CLASSES, 64)
    assert metadata["synthetic"]
    assert b"site-packages" not in model.SerializeToString()


@pytest.mark.parametrize("fixture_name", ["fixed_onnx_path", "region_onnx_path"])
def test_fixed_size_file_agrees_in_openvino(fixture_name, request, monkeypatch):
    fixed_onnx_path = request.getfixturevalue(fixture_name)
    # Without this module, OpenVINO falls back to a stub that sends no telemetry.
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    openvino = pytest.importorskip("openvino")
    graphs = iterate_graphs(onnx.load(fixed_onnx_path).graph)
    attributes = [item for graph in graphs for node in graph.node for item in node.attribute]
    assert not any(item.name == "antialias" and item.i for item in attributes)
    pixels, options = (
        create_noise(2, *read_onnx_metadata(fixed_onnx_path).fixed_size),
        {"INFERENCE_PRECISION_HINT": "f32"},
    )
    actual = openvino.Core().compile_model(fixed_onnx_path, "CPU", options)(pixels)
    expected = run_pytorch(fixed_onnx_path, pixels)
    np.testing.assert_allclose(actual["probabilities"], expected.probabilities, atol=1e-4)
    assert actual["reason"].tolist() == expected.reason.tolist()


def test_file_holds_the_region_logic_and_its_evidence(region_onnx_path):
    images, models = (
        create_noise(2, 96, 96),
        (region_onnx_path, region_onnx_path.with_suffix(".pth")),
    )
    actual, expected = (
        Predictor(model).classify_images(images, ["a", "b"], HeatMapOptions()) for model in models
    )
    for exported, original in zip(actual, expected, strict=True):
        assert exported.probabilities == pytest.approx(original.probabilities, abs=1e-5)
        assert exported.evidence_box == original.evidence_box
        np.testing.assert_allclose(exported.heat_map, original.heat_map, atol=1e-5)
    # The heat map of an image that is not tiled repeats each token 3 times along both axes.
    is_tiled = [np.ptp(prediction.heat_map[:3, :3]) > 1e-6 for prediction in actual]
    assert sorted(is_tiled) == [False, True]


def test_half_precision_weights_are_stored_once_and_in_16_bits(region_onnx_path):
    graphs = iterate_graphs(onnx.load(region_onnx_path).graph)
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    patch_embeddings = [tensor for tensor in tensors if tensor.dims == [64, 3, 16, 16]]
    assert [tensor.data_type for tensor in patch_embeddings] == [onnx.TensorProto.FLOAT16]


def test_shared_transposed_weight_is_stored_in_8_bits():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 18]> g (float[1, 300] x) => (float[1, 200] y) '
        "{ t = Transpose(w)  y = MatMul(x, t) }"
    )
    # The rows differ in scale, so only one scale per output channel keeps their precision.
    weight = np.float32(
        np.random.default_rng(0).random((200, 300)) * np.logspace(-4, 0, 200)[:, None]
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    content = weights.compress_weights(model, 8).SerializeToString()
    assert len(content) < 1.1 * weight.size
    (actual,) = onnxruntime.InferenceSession(content).run(None, {"x": np.ones((1, 300), "f4")})
    np.testing.assert_allclose(actual[0], weight.sum(1), rtol=0.01)


def test_predictor_runs_an_exported_file(onnx_path, fixed_onnx_path, image_paths):
    expected = predict_scores(onnx_path.with_suffix(".pth"), image_paths)
    np.testing.assert_allclose(predict_scores(onnx_path, image_paths), expected, atol=1e-4)
    assert read_onnx_metadata(onnx_path).fixed_size is None
    assert read_onnx_metadata(fixed_onnx_path).fixed_size == FIXED_SIZE
    pixels = create_noise(2, *FIXED_SIZE)
    expected = run_pytorch(fixed_onnx_path, pixels).probabilities
    np.testing.assert_allclose(predict_scores(fixed_onnx_path, pixels), expected, atol=1e-4)
    with pytest.raises(UserError, match="no heat_map output"):
        Predictor(onnx_path).compute_heat_map(image_paths[0])


def test_predictor_runs_a_file_of_the_first_release(image_paths):
    fixtures = REPOSITORY_ROOT / "tests" / "released" / "fixtures"
    images = [Image.open(path).resize((1200, 900)) for path in image_paths]
    expected = predict_scores(fixtures / "run", images)
    np.testing.assert_allclose(predict_scores(fixtures / "model.onnx", images), expected, atol=1e-4)


def test_predictor_rejects_other_onnx_files(onnx_path, tmp_path):
    model = onnx.load(onnx_path)
    model.ClearField("metadata_props")
    for content, message in ((model.SerializeToString(), "not written by"), (b"?", "not a valid")):
        (tmp_path / "other.onnx").write_bytes(content)
        with pytest.raises(UserError, match=message):
            Predictor(tmp_path / "other.onnx")


@pytest.mark.usefixtures("reuse_graph")
@pytest.mark.parametrize(("bits", "size_ratio", "tolerance"), [(16, 0.65, 0.01), (8, 0.45, 0.1)])
def test_weight_bits_shrink_the_file(onnx_path, image_paths, tmp_path, bits, size_ratio, tolerance):
    path = tmp_path / "small.onnx"
    export(path, onnx_path.with_suffix(".pth"), weight_bits=bits)
    assert path.stat().st_size < size_ratio * onnx_path.stat().st_size
    actual, expected = (predict_scores(model, image_paths) for model in (path, onnx_path))
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.usefixtures("reuse_graph")
def test_int8_runs_products_in_integers(onnx_path, dataset_directory, image_paths, tmp_path):
    path, options = tmp_path / "int8.onnx", onnxruntime.SessionOptions()
    export(path, onnx_path.with_suffix(".pth"), int8=True, data_root=dataset_directory)
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(path, options)
    op_types = {node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node}
    assert op_types & {"MatMulIntegerToFloat", "QLinearMatMul", "QGemm"}
    actual, expected = (predict_scores(model, image_paths) for model in (path, onnx_path))
    np.testing.assert_allclose(actual, expected, atol=0.1)


@pytest.mark.usefixtures("reuse_graph")
def test_graph_that_differs_from_pytorch_is_not_written(finished_work_dir, tmp_path):
    with pytest.raises(UserError, match="differs from PyTorch"):
        export(tmp_path / "model.onnx", finished_work_dir)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("best.pth", {}, "must be an .onnx"),
        ("a.onnx", dict(int8=True), "go together"),
        ("a.onnx", dict(weight_bits=4), "not 4"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, name, options, message):
    with pytest.raises(UserError, match=message):
        export(tmp_path / name, **options)
