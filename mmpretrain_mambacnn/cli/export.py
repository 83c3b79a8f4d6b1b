"""`mambacnn export`."""

from argparse import ArgumentParser, Namespace

from ..errors import require_extra
from .options import add_model_option


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT.onnx")
    add_model_option(parser)
    parser.add_argument(
        "--input-size",
        metavar=("HEIGHT", "WIDTH"),
        nargs=2,
        type=int,
        help="fix the input size, for runtimes that need static shapes",
    )
    parser.add_argument(
        "--weight-bits",
        type=int,
        choices=(32, 16, 8),
        help="bits per stored weight (default: 16 where that is lossless, else 32)",
    )
    parser.add_argument(
        "--details", action="store_true", help="add the outputs reason, evidence_box and heat_map"
    )
    parser.add_argument(
        "--int8", action="store_true", help="quantize activations; needs --data-root"
    )
    parser.add_argument(
        "--data-root",
        metavar="DIR",
        nargs="+",
        action="extend",
        help="images to calibrate on; they need no labels",
    )


def run(args: Namespace) -> int:
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    from ..apis.export import export

    names = ("input_size", "weight_bits", "details", "int8", "data_root")
    options = {name: getattr(args, name) for name in names}
    print(export(args.out, args.model, **options))
    return 0
