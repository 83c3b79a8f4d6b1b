import pytest
from fake_runs import CLASSES, create_run

from mmpretrain_mambacnn.reporting import figures
from mmpretrain_mambacnn.reporting.plot_layout import apply_style


def test_accuracy_curve_is_the_mean_over_seeds(tmp_path):
    histories = [create_run(tmp_path / str(seed), seed=seed).history for seed in (0, 2)]
    (axes,) = figures.plot_validation_accuracy({"net": histories}).axes
    assert axes.lines[0].get_ydata() == pytest.approx([84, 91.5, 94])
    assert [patch.get_label() for patch in axes.patches] == ["warm-up", "joint", "fine-tune"]


def test_training_loss_has_a_separate_line_in_each_phase(tmp_path):
    history = create_run(tmp_path, phases=["warm-up", "joint", "joint", "fine-tune"]).history
    (axes,) = figures.plot_loss_curves({"net": [history]}).axes
    actual = [(line.get_label().split()[0], list(line.get_xdata())) for line in axes.lines]
    training = [("training", epochs) for epochs in ([1], [2, 3], [4])]
    assert actual == [*training, ("validation", [1, 2, 3, 4])]


def test_confusion_matrix_is_normalized_by_true_class(tmp_path):
    seeds = [create_run(tmp_path, range(4)).conditions["clean"]]
    (axes,) = figures.plot_confusion_matrices({"net": seeds}, CLASSES).axes
    actual = {text.get_position(): text.get_text() for text in axes.texts}
    assert actual == {(0, 0): "90.0", (1, 0): "10.0", (1, 1): "100", (2, 2): "100"}


def test_roc_legends_lie_below_the_axis_labels(tmp_path):
    seeds = [create_run(tmp_path).conditions["clean"]]
    with apply_style():
        figure = figures.plot_roc_curves({"a": seeds, "b": seeds}, CLASSES)
        figure.draw_without_rendering()
        for axes in figure.axes:
            extent = axes.get_legend().get_window_extent()
            assert 0 <= extent.y0 < extent.y1 <= axes.xaxis.label.get_window_extent().y0
            assert axes.get_legend().get_texts()[0].get_text() == "healthy, AUC 1.0000"
