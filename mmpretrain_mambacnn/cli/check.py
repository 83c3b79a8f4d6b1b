"""Audit a directory of images: counts, unreadable files, duplicates, leaks and border bias."""

import os
from argparse import ArgumentParser, Namespace

from ..errors import UserError
from ..io.files import expand_user_path, prepare_output_path
from .options import add_label_options, get_data_options


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``mambacnn data check``."""
    parser.add_argument(
        "data_root", nargs="+", metavar="DIR", help="the directories to audit together"
    )
    add_label_options(parser)
    parser.add_argument("--json", metavar="FILE.json", help="write every finding to this file")
    parser.add_argument(
        "--picture", metavar="FILE.png", help="write a contact sheet of the duplicates to this file"
    )


def run(args: Namespace) -> int:
    """Print the audit. The exit status is 1 if it found faults."""
    from ..apis.check import check_data

    for name, suffix in ((args.json, ".json"), (args.picture, ".png")):
        if name:
            _validate_output_path(name, suffix, args.data_root)
    audit = check_data(**get_data_options(args))
    print(audit.format_summary())
    if args.json:
        audit.save_json(args.json)
    if args.picture:
        audit.save_contact_sheet(args.picture)
    return 1 if audit.faults else 0


def _validate_output_path(name: str, suffix: str, roots: list[str]) -> None:
    path = expand_user_path(name)
    if path.suffix.lower() != suffix:
        raise UserError(f"Cannot write {path}: its name must end in {suffix}.")
    audited = (os.path.realpath(expand_user_path(root)) for root in roots)
    if path.exists() and any(map(path.resolve().is_relative_to, audited)):
        raise UserError(f"{path} is a file in an audited directory. Choose another file.")
    prepare_output_path(path)
