"""The `mambacnn` command. These modules only parse arguments; `apis` does the work."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from ..errors import UserError

_COMMANDS = {
    "train": "train a model from a config",
    "test": "evaluate a checkpoint on held-out images",
    "predict": "classify the leaf or plant in each image",
    "features": "write image embeddings with their paths and labels",
    "report": "compare runs on one self-contained page",
    "zoo": "train and test a set of configs, skipping finished runs",
    "svm": "fit the SVM baseline on the same split",
    "publish": "write a half-precision checkpoint for sharing",
    "export": "write a model as a standalone ONNX file",
    "export-web": "write an installable web app that runs a model on the phone, offline",
    "serve": "serve a web page and an HTTP API for predictions",
    "demo": "train, test and report on synthetic leaves, with no download",
}
_DATA_COMMANDS = {
    "download": "download public datasets from their publishers",
    "check": "audit a dataset for leakage, duplicates and unreadable files",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser("mambacnn", description="Mamba-CNN for tomato leaves.")
    parser.add_argument("--version", action="version", version=version("mmpretrain-mambacnn"))
    commands = _add_commands(parser, _COMMANDS)
    _add_commands(commands.add_parser("data", help="download or audit datasets"), _DATA_COMMANDS)
    args = parser.parse_args(argv)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return args.run(args)
    except UserError as error:
        print(f"error: {_extract_message(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # As in `mambacnn predict ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _add_commands(
    parser: argparse.ArgumentParser, summaries: dict[str, str]
) -> argparse._SubParsersAction:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in summaries.items():
        module = import_module(f".{name.replace('-', '_')}", __package__)
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return commands


def _extract_message(error: UserError) -> str:
    """Return the message without the traceback that a dataloader worker prepends."""
    return str(error).rpartition(f"{UserError.__module__}.UserError: ")[2].strip()
