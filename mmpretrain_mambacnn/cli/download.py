"""Download data sets from their publishers."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..data.sources.download import download_dataset, is_downloaded, validate_download_name
from ..data.sources.registry import DOWNLOAD_NAMES
from ..io.files import expand_user_path


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``mambacnn data download``."""
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(DOWNLOAD_NAMES)} (default: all)"
    )
    parser.add_argument(
        "--dest",
        type=Path,
        default=Path("data"),
        metavar="DIR",
        help="each data set is written to DIR/NAME (default: %(default)s)",
    )


def run(args: Namespace) -> int:
    """Download the data sets that are not present, and return the exit status."""
    names = args.names or DOWNLOAD_NAMES
    for name in names:
        validate_download_name(name)
    for name in names:
        output_directory = expand_user_path(args.dest) / name
        if is_downloaded(output_directory):
            print(f"{output_directory} already exists and was not modified.")
        else:
            print(f"Downloaded {name} into {download_dataset(name, output_directory)}.")
    return 0
