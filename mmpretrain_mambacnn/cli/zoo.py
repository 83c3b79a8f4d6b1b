"""`mambacnn zoo`."""

from argparse import ArgumentParser, Namespace

from mmengine.dist import is_main_process

from ..evaluation.corruptions import CORRUPTIONS
from ..io.files import expand_user_path
from ..reporting.trials import plan_trials
from .options import (
    add_corruption_options,
    add_run_options,
    get_corruption_options,
    get_run_options,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("configs", metavar="CONFIG", nargs="*", help="default: the zoo's table")
    parser.add_argument("--seeds", metavar="N", type=int, nargs="+", help="default: 0")
    parser.add_argument("--epochs", metavar="N", type=int, help="default: 10")
    parser.add_argument("--train-fraction", metavar="FRACTION", type=float, help="default: 0.25")
    parser.add_argument("--folds", metavar="K", type=int, help="cross-validate on K shared folds")
    add_corruption_options(parser, default=tuple(CORRUPTIONS))
    parser.add_argument("--results", metavar="DIR", help="save a JSON summary of each run")
    add_run_options(parser)


def run(args: Namespace) -> int:
    from ..apis.compare import run_trials
    from ..apis.report import report

    settings = dict(epochs=args.epochs, train_fraction=args.train_fraction, num_folds=args.folds)
    trials = plan_trials(args.configs, args.seeds, **settings)
    options = get_run_options(args)
    work_dir = expand_user_path(options.pop("work_dir") or "work_dirs/zoo")
    test_options = dict(results=args.results, **get_corruption_options(args))
    run_directories = list(run_trials(trials, work_dir, **test_options, **options))
    if is_main_process():
        print(f"Report: {report(run_directories, work_dir / 'report')}")
    return 0
