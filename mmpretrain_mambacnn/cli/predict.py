"""`mambacnn predict`."""

import io
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from ..apis.predict import predict
from ..engine.runtime import PRECISIONS, keep_freed_memory
from ..errors import UserError
from ..inference.inputs import DEFAULT_BATCH_SIZE
from ..inference.prediction import Prediction
from ..inference.predictor import Predictor
from ..inference.writers import (
    STREAM_FORMATS,
    format_summary,
    prepare_results_path,
    write_file,
    write_stream,
)
from ..models.fusion import BRANCH_NAMES
from .options import add_device_option, add_model_option


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="images, directories or globs")
    add_model_option(parser)
    parser.add_argument(
        "--format", choices=STREAM_FORMATS, default="table", help="of the standard output"
    )
    parser.add_argument(
        "--out", metavar="FILE", help="also write a .csv, .jsonl or .xlsx file, with a summary"
    )
    parser.add_argument("--gps", action="store_true", help="add each image's EXIF position")
    parser.add_argument("--explain", metavar="DIR", help="save each image beside its heat map")
    parser.add_argument("--explain-class", metavar="NAME", help="default: the predicted class")
    parser.add_argument("--explain-branch", choices=BRANCH_NAMES, help="default: both branches")
    parser.add_argument(
        "--explain-arrays", action="store_true", help="also save heat maps as .npy arrays"
    )
    parser.add_argument("--batch-size", metavar="N", type=int, default=DEFAULT_BATCH_SIZE)
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    add_device_option(parser)


def run(args: Namespace) -> int:
    keep_freed_memory()
    if args.gps and not args.out and args.format == "table":
        raise UserError("--gps needs --out, --format csv or --format jsonl.")
    path = prepare_results_path(args.out) if args.out else None
    if args.format == "csv" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    predictor = Predictor(args.model, args.device, args.precision)
    names = ("explain", "explain_class", "explain_branch", "explain_arrays", "batch_size")
    options = {name: getattr(args, name) for name in names}
    statuses, predictions = set(), []

    def iterate_predictions() -> Iterator[Prediction]:
        for prediction in predict(args.paths, predictor, progress=True, **options):
            statuses.add(prediction.status)
            if path:
                predictions.append(prediction)
            yield prediction

    try:
        write_stream(iterate_predictions(), predictor.classes, sys.stdout, args.format, args.gps)
        if path:
            write_file(predictions, predictor.classes, path, args.gps)
            summary = format_summary(predictions, predictor.classes)
            stream = sys.stdout if args.format == "table" else sys.stderr
            print(f"\n{summary}\n\nWrote {path}", file=stream)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        # Discard the buffered output, or Python fails to flush it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise UserError(f"Cannot write the predictions: {error.strerror or error}.") from error
    return int("error" in statuses)
