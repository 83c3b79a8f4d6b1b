"""`mambacnn svm`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..io.files import write_json
from ..io.terminal import format_table
from .options import add_data_options, get_data_options


def add_arguments(parser: ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("--train-fraction", metavar="FRACTION", type=float, default=0.25)
    parser.add_argument("--field-root", metavar="DIR", help="also test on all of these images")
    parser.add_argument("--split-list", metavar="NAME", help="a packaged list of images and splits")
    parser.add_argument("--results", metavar="DIR", help="save a JSON summary")


def run(args: Namespace) -> int:
    from ..apis.svm import fit_svm_baseline

    options = dict(get_data_options(args), split_list=args.split_list)
    data_root = options.pop("data_root") or "data/plantvillage"
    summary = fit_svm_baseline(data_root, args.train_fraction, args.field_root, **options)
    rows = [
        [name, f"{s['top1']:.2f}", f"{s['macro_f1']:.2f}"]
        for name, s in summary["conditions"].items()
    ]
    print(format_table(["condition", "top-1 (%)", "macro-F1 (%)"], rows))
    if args.results:
        write_json(Path(args.results, "svm_glcm.json"), summary, indent=None)
    return 0
