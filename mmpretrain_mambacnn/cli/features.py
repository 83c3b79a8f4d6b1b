"""`mambacnn features`."""

from argparse import ArgumentParser, Namespace

from ..apis.features import extract_features
from ..engine.runtime import keep_freed_memory
from ..inference.inputs import DEFAULT_BATCH_SIZE
from .options import add_data_options, add_device_option, add_model_option, get_data_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="*",
        help="images, directories or globs (default: the test split of the run in --model)",
    )
    add_model_option(parser)
    parser.add_argument("--out", metavar="FILE.npz", help="default: features.npz")
    add_data_options(parser)
    parser.add_argument("--batch-size", metavar="N", type=int, default=DEFAULT_BATCH_SIZE)
    add_device_option(parser)


def run(args: Namespace) -> int:
    keep_freed_memory()
    options = {key: value for key, value in get_data_options(args).items() if value}
    paths = [*args.paths, *options.pop("data_root", ())]
    options.update(out=args.out, batch_size=args.batch_size, device=args.device)
    print(f"Wrote {extract_features(paths, args.model, **options)}")
    return 0
