"""`mambacnn serve`."""

from argparse import ArgumentParser, Namespace

from .options import add_device_option, add_model_option


def add_arguments(parser: ArgumentParser) -> None:
    add_model_option(parser)
    parser.add_argument(
        "--host", default="127.0.0.1", help="address to listen on; 0.0.0.0 accepts other devices"
    )
    parser.add_argument("--port", type=int, default=8000, help="TCP port (default: 8000)")
    add_device_option(parser)


def run(args: Namespace) -> int:
    from ..apis.serve import serve

    serve(args.model, args.host, args.port, args.device)
    return 0
