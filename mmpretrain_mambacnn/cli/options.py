"""Flags that several commands share."""

import os
import re
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from mmengine.config import DictAction

from ..engine.runtime import PRECISIONS
from ..errors import UserError
from ..evaluation.corruptions import CORRUPTIONS
from ..ops import BACKENDS


def add_data_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data-root", metavar="DIR", nargs="+", action="extend", help="directories of images"
    )
    parser.add_argument(
        "--test-root",
        metavar="DIR",
        nargs="+",
        action="extend",
        help="directories of a held-out source: the test split",
    )
    add_label_options(parser)


def add_label_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--classes", metavar="NAME", nargs="+", help="class names, or 'all' for those found"
    )
    parser.add_argument("--labels", metavar="FILE", nargs="+", help="CSV or XLSX of file and label")
    parser.add_argument("--label-column", metavar="NAME", help="heading of the label column")
    parser.add_argument(
        "--split-column", metavar="NAME", help="heading of the split column, or 'none' to ignore it"
    )
    parser.add_argument(
        "--no-subdirectory-groups",
        action="store_true",
        help="don't treat the subdirectories of a class as groups",
    )


def get_data_options(args: Namespace) -> dict[str, Any]:
    names = [
        name.strip() for text in args.classes or [] for name in text.split(",") if name.strip()
    ]
    classes = (
        keyword if (keyword := ",".join(names).lower()) in ("all", "extend") else names or None
    )
    # Commands take only some of these flags, so an absent one is omitted.
    keys = ("label_column", "split_column", "test_root")
    options = {key: value for key in keys if (value := getattr(args, key, None))}
    if args.no_subdirectory_groups:
        options["group_subdirectories"] = False
    return dict(options, data_root=args.data_root, classes=classes, labels=args.labels)


def add_corruption_options(parser: ArgumentParser, default: Sequence[str]) -> None:
    parser.add_argument(
        "--robustness",
        metavar="CORRUPTION",
        nargs="*",
        default=default,
        help=f"also test under these corruptions (all, if none is named): {', '.join(CORRUPTIONS)}",
    )
    parser.add_argument("--field-root", metavar="DIR", help="also test on all of these images")


def get_corruption_options(args: Namespace) -> dict[str, Any]:
    names = [*CORRUPTIONS] if args.robustness == [] else args.robustness
    return dict(robustness=names, field_root=args.field_root)


def parse_image_size(words: Sequence[str] | None) -> tuple[int, int] | None:
    """Return (height, width) from the values of `--img-size`, or `None` without any."""
    if not words:
        return None
    if not (match := re.fullmatch(r"(\d+)(?:[ x×,](\d+))?", text := " ".join(words), re.I)):
        raise UserError(f"--img-size takes SIDE, HEIGHT WIDTH or HEIGHTxWIDTH, got {text!r}.")
    return int(match[1]), int(match[2] or match[1])


def add_model_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        metavar="M",
        help="a checkpoint, a run or a zoo name (default: the shipped model)",
    )


def add_device_option(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: the best available)")


def add_run_options(parser: ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="directory for logs and results")
    add_device_option(parser)
    parser.add_argument("--precision", choices=PRECISIONS, help="default: bf16 where it is fast")
    parser.add_argument(
        "--amp", dest="precision", action="store_const", const="amp", help="force mixed precision"
    )
    parser.add_argument("--backend", choices=BACKENDS, help="force a backend of the scan")
    parser.add_argument("--no-pin-memory", action="store_true", help="don't pin loaded batches")
    parser.add_argument(
        "--cfg-options",
        metavar="KEY=VALUE",
        nargs="+",
        action=DictAction,
        help="override config keys",
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, help=SUPPRESS)


def get_run_options(args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `load_config`."""
    if args.local_rank is not None:  # How torch.distributed.launch passes it.
        os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    names = ("work_dir", "device", "precision", "backend", "launcher", "cfg_options")
    options = {name: getattr(args, name) for name in names}
    return dict(**options, **get_data_options(args), pin_memory=not args.no_pin_memory)
