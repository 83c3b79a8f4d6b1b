"""Write the metafile, and the tables of docs/zoo.md and docs/paper.md, from results/.

Usage: python tools/zoo_tables.py [WORK_DIR ...]. Each tested run is first added to results/zoo, and
the first is compared with each of the others.
"""

import json
import re
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import yaml

ROOT = Path(__file__).parents[1]
PAPER_EPOCHS = 100
TRAINING_FRACTIONS = {4553: "100%", 1141: "25%"}  # By the image count, in the PlantVillage subset.
TEST_FINGERPRINT = "573c688cbda12d50"  # Of the PlantVillage subset's test split.
CORRUPTIONS = ("hidden25", "hidden50", "shadow", "exposure", "blur", "background", "field")

Summary = dict[str, Any]


class Model(NamedTuple):
    """A model of the zoo's tables."""

    title: str
    config: str
    zoo_prefix: str = ""  # The start of its metafile name, if it has one.
    paper_top1: str = ""
    timed_config: str = ""  # The benchmarked config with the same architecture.


class FieldModel(NamedTuple):
    """A model whose top-1 is in a file of results/field."""

    name: str
    config: str
    dataset: str
    result_file: str
    result_key: str


MODELS = [
    Model("Mamba-CNN", "mambacnn_tomato", "mamba-cnn", "93.7"),
    Model(
        "Mamba-CNN, unscaled gate", "mambacnn_tomato_unscaled_gate", "", "93.7", "mambacnn_tomato"
    ),
    Model("EfficientNet-B0", "efficientnet_b0_tomato", "efficientnet-b0", "85.9"),
    Model("ResNet-50", "resnet50_tomato", "resnet50", "85.9"),
    Model("ResNet-50, lower rate", "resnet50_tomato_low_lr", "", "85.9", "resnet50_tomato"),
    Model("ViT-Base", "vit_base_tomato", "vit-base-p16", "87.1"),
    Model("Vision Mamba, the branch", "vision_mamba_tomato", "vision-mamba"),
    Model("Vision Mamba, 18 M", "vision_mamba_18m_tomato", "vision-mamba-18m", "88.2"),
    Model("SVM on GLCM and colour", "svm_glcm", paper_top1="68.2"),
]
ABLATIONS = [
    Model("Plain concatenation", "mambacnn_tomato_concat"),
    Model("Algorithm 1", "mambacnn_tomato_algorithm1"),
    Model("No attention", "mambacnn_tomato_no_attention"),
    Model("Euler step", "mambacnn_tomato_euler"),
    Model("No MambaMix", "mambacnn_tomato_no_mambamix"),
    Model("One phase, AdamW", "mambacnn_tomato_adamw"),
]
FIELD_MODELS = [
    FieldModel(
        "mamba-cnn_1xb32_field-tomato5",
        "mambacnn_tomato_field",
        "PlantDoc subset",
        "shipped.json",
        "Field accuracy, test split",
    ),
    FieldModel(
        "dinov2-efficientnet_1xb32_field-tomato11",
        "dinov2_tomato_field",
        "Field sources left out of training, eleven classes",
        "tomato11.json",
        "Field accuracy, all classes",
    ),
]


def read_result(relative_path: str | Path) -> Any:
    return json.loads((ROOT / "results" / relative_path).read_bytes())


def add_runs(work_dirs: list[str]) -> None:
    """Write each tested run's summary to results/zoo. The first has the paired `comparisons`."""
    from mmpretrain_mambacnn.apis.runs import load_run, summarise
    from mmpretrain_mambacnn.io.files import write_json
    from mmpretrain_mambacnn.reporting.summary import summarize_comparison
    from mmpretrain_mambacnn.reporting.trials import Trial

    runs = {}
    for run in map(load_run, work_dirs):
        if run.fingerprints["test"] != TEST_FINGERPRINT:
            sys.exit(f"{run.work_dir} was not tested on the zoo's test split.")
        fraction = round(run.train_image_count / max(TRAINING_FRACTIONS), 2)
        runs[Trial(run.name, run.seed, run.epochs, fraction).name] = run
    summaries = {name: summarise(run) for name, run in runs.items()}
    first, *baselines = runs
    if baselines:
        summaries[first]["comparisons"] = {
            name: summarize_comparison(runs[first], runs[name]) for name in baselines
        }
    for name, summary in summaries.items():
        write_json(ROOT / "results" / "zoo" / f"{name}.json", summary, indent=None)


def group_seeds(model: Model) -> list[list[Summary]]:
    """Group the model's runs by training budget, with the largest first."""
    groups = defaultdict(list)
    for run in map(read_result, sorted((ROOT / "results" / "zoo").glob("*.json"))):
        if run["name"] == model.config and "folds" not in run:
            groups[run["train_photos"], run.get("epochs")].append(run)
    return [groups[key] for key in sorted(groups, reverse=True)]


def format_score(runs: list[Summary], condition: str, key: str = "top1") -> str:
    """Format one run's score, or the mean and standard deviation of several seeds."""
    values = [run["conditions"][condition][key] for run in runs if condition in run["conditions"]]
    if len(values) > 1:
        return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"
    return f"{values[0]:.1f}" if values else ""


def format_clean_score(runs: list[Summary], key: str) -> str:
    """Add a single run's interval. That of a mean needs the predictions, which a report has."""
    low, high = runs[0]["conditions"]["clean"][f"{key}_interval"]
    return format_score(runs, "clean", key) + f" [{low:.1f}, {high:.1f}]" * (len(runs) == 1)


def format_budget(runs: list[Summary]) -> list[str]:
    """Return the cells of the columns Images and Epochs."""
    image_count, seeds = runs[0]["train_photos"], f", {len(runs)} seeds" * (len(runs) > 1)
    fraction = TRAINING_FRACTIONS.get(image_count, str(image_count))
    return [fraction, f"{runs[0].get('epochs', '')}{seeds}"]


def format_markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def get_images_per_second(model: Model, run: Summary) -> float:
    """Return the benchmark's inference speed, or else the run's training speed."""
    for result in read_result("speed/zoo.json"):
        if result.get("config") == (model.timed_config or model.config):
            (milliseconds,) = result["milliseconds"].values()
            return 1000 * result["batch"] / statistics.median(milliseconds)
    return run["train_images_per_second"]


def build_score_table(models: list[Model]) -> str:
    has_paper_column = any(model.paper_top1 for model in models)
    rows = [
        [
            model.title,
            *format_budget(runs),
            f"{runs[0]['parameters'] / 1e6:.1f} M" if "parameters" in runs[0] else "",
            f"{runs[0]['macs'] / 1e9:.2f} G" if "macs" in runs[0] else "",
            f"{get_images_per_second(model, runs[0]):.0f}",
            *(format_clean_score(runs, key) for key in ("top1", "macro_f1")),
            *[model.paper_top1] * has_paper_column,
        ]
        for model in models
        for runs in group_seeds(model)
    ]
    header = ["Model", "Images", "Epochs", "Parameters", "MACs", "Images/s", "Top-1", "Macro-F1"]
    return format_markdown(header + ["Paper"] * has_paper_column, rows)


def build_robustness_table() -> str:
    rows = [
        [model.title, *format_budget(runs), *(format_score(runs, name) for name in CORRUPTIONS)]
        for model in MODELS + ABLATIONS
        for runs in group_seeds(model)
    ]
    return format_markdown(["Model", "Images", "Epochs", *CORRUPTIONS], rows)


def format_difference(change: Summary | None) -> str:
    if change is None:
        return ""
    low, high = change["difference_interval"]
    return f"{change['difference']:+.1f} [{low:+.1f}, {high:+.1f}]"


def read_main_run() -> Summary:
    """Return Mamba-CNN's run with the largest training budget."""
    return group_seeds(MODELS[0])[0][0]


def build_fusion_table() -> str:
    """Tabulate the Mamba weight and the cost of zeroing each branch."""
    run = read_main_run()
    zeroed = [run.get("zeroed_branches", {}).get(branch, {}) for branch in ("mamba", "cnn")]
    rows = [
        [
            name,
            "{mean:.2f} ({p10:.2f} to {p90:.2f})".format(**scores["mamba_weight"]),
            format_score([run], name),
            *(format_difference(changes.get(name)) for changes in zeroed),
        ]
        for name, scores in run["conditions"].items()
    ]
    header = ["Condition", "Mamba weight β", "Top-1", "Mamba zeroed", "CNN zeroed"]
    return format_markdown(header, rows)


def build_paired_table() -> str:
    """Tabulate Mamba-CNN's paired differences from its first baseline."""
    run = read_main_run()
    if "comparisons" not in run:
        return "Not measured. Run `python tools/zoo_tables.py WORK_DIR BASELINE_WORK_DIR`."
    trial_name, changes = next(iter(run["comparisons"].items()))
    baseline = read_result(f"zoo/{trial_name}.json")
    rows = [
        [
            name,
            format_score([run], name),
            format_score([baseline], name),
            format_difference(change),
            "< 0.001" if (p_value := change["adjusted_p_value"]) < 0.001 else f"{p_value:.3f}",
        ]
        for name, change in changes.items()
    ]
    titles = {model.config: model.title for model in MODELS + ABLATIONS}
    header = ["Condition", titles[run["name"]], titles[baseline["name"]], "Difference", "Holm p"]
    return format_markdown(header, rows)


def build_metafile_entry(
    name: str, config: str, dataset: str, top1: float | None, metadata: Summary, notes: list[str]
) -> Summary:
    has_weights = (ROOT / "mmpretrain_mambacnn" / "weights" / f"{name}.pth").is_file()
    notes = notes + ["No weights are published. Train the config."] * (not has_weights)
    metrics = {} if top1 is None else {"Top 1 Accuracy": round(top1, 2)}
    return {
        "Name": name,
        "In Collection": "Mamba-CNN",
        "Config": f"configs/{config}.py",
        "Metadata": {**metadata, "Notes": notes} if notes else metadata,
        "Results": [dict(Task="Image Classification", Dataset=dataset, Metrics=metrics)],
        "Weights": f"mambacnn://{name}" if has_weights else None,
    }


def build_lab_entry(model: Model) -> Summary:
    """Describe the model's run with the largest training budget."""
    top1, metadata, notes = None, {}, []
    for runs in group_seeds(model)[:1]:
        top1 = statistics.mean(run["conditions"]["clean"]["top1"] for run in runs)
        epochs, fraction = runs[0]["epochs"], format_budget(runs)[0]
        metadata = {
            "Parameters": runs[0]["parameters"],
            "FLOPs": runs[0]["macs"],
            "Epochs": epochs,
            "Training Data": f"{runs[0]['train_photos']} images",
        }
        notes += [f"Shortened schedule, {epochs} of {PAPER_EPOCHS} epochs."] * (
            epochs < PAPER_EPOCHS
        )
        notes += [f"Trained on {fraction} of the training split."] * (fraction != "100%")
    name = f"{model.zoo_prefix}_1xb32_plantvillage-tomato5"
    return build_metafile_entry(name, model.config, "PlantVillage subset", top1, metadata, notes)


def build_metafile() -> str:
    entries = [build_lab_entry(model) for model in MODELS if model.zoo_prefix]
    for name, config, dataset, result_file, result_key in FIELD_MODELS:
        top1 = read_result(f"field/{result_file}")[result_key]["value"]
        entries.append(build_metafile_entry(name, config, dataset, top1, {}, []))
    document = dict(Collections=[dict(Name="Mamba-CNN", README="README.md")], Models=entries)
    return "# Written by tools/zoo_tables.py.\n" + yaml.safe_dump(document, sort_keys=False)


def generate_files() -> dict[Path, str]:
    """Return each file's text, with its `<!-- table: NAME -->` blocks regenerated."""
    builders = dict(
        models=lambda: build_score_table(MODELS),
        ablations=lambda: build_score_table(ABLATIONS),
        robustness=build_robustness_table,
        fusion=build_fusion_table,
        paired=build_paired_table,
    )
    block = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    texts = {
        page: block.sub(lambda m: f"{m[1]}{builders[m[2]]()}\n{m[3]}", page.read_text("utf-8"))
        for page in (ROOT / "docs" / "zoo.md", ROOT / "docs" / "paper.md")
    }
    return texts | {ROOT / "configs" / "metafile.yml": build_metafile()}


if __name__ == "__main__":
    if sys.argv[1:]:
        add_runs(sys.argv[1:])
    for path, text in generate_files().items():
        path.write_text(text, "utf-8")
