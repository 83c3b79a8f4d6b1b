"""`mambacnn publish`."""

from argparse import ArgumentParser, Namespace

from ..apis.publish import publish


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a checkpoint or a work directory")
    parser.add_argument("out", metavar="OUT.pth")


def run(args: Namespace) -> int:
    publish(args.checkpoint, args.out)
    return 0
