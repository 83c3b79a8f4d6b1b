"""`mambacnn export-web`."""

from argparse import ArgumentParser, Namespace

from .options import add_model_option


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("output_directory", metavar="DIR", help="where to write the app")
    add_model_option(parser)


def run(args: Namespace) -> int:
    from ..apis.export_web import export_web

    byte_count = export_web(args.output_directory, args.model)
    print(
        f"Wrote {args.output_directory} ({byte_count / 1e6:.1f} MB). Phones need it on an HTTPS "
        "host. To try it here, run this in that directory and open http://127.0.0.1:8080\n"
        "  python -m http.server 8080 --bind 127.0.0.1"
    )
    return 0
