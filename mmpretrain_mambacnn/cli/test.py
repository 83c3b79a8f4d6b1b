"""`mambacnn test`."""

from argparse import ArgumentParser, Namespace

from .options import (
    add_corruption_options,
    add_run_options,
    get_corruption_options,
    get_run_options,
    parse_image_size,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "config",
        help="a config file or a packaged config's name; or alone, a work directory or a zoo name",
    )
    parser.add_argument(
        "checkpoint", nargs="?", help="a checkpoint, a work directory or a zoo name"
    )
    parser.add_argument("--split", choices=["test", "val", "all"], help="default: test")
    parser.add_argument(
        "--img-size", metavar="SIZE", nargs="+", help="input size: SIDE, HEIGHT WIDTH or HxW"
    )
    parser.add_argument("--batch-size", metavar="N", type=int, help="images in a batch")
    add_corruption_options(parser, default=())
    parser.add_argument("--tta", action="store_true", help="average over the mirror image too")
    parser.add_argument("--out", metavar="FILE", help="save the predictions or the metrics")
    parser.add_argument("--out-item", choices=["pred", "metrics"], default="pred")
    parser.add_argument("--show-dir", metavar="DIR", help="save visualizations of the predictions")
    parser.add_argument("--show", action="store_true", help="display them in a window")
    parser.add_argument("--interval", type=int, default=1, help="visualize every Nth image")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to display each")
    add_run_options(parser)


def run(args: Namespace) -> int:
    from ..apis.test import test

    visualization = dict(
        show=args.show, out_dir=args.show_dir, interval=args.interval, wait_time=args.wait_time
    )
    test(
        args.config,
        args.checkpoint,
        split=args.split,
        img_size=parse_image_size(args.img_size),
        batch_size=args.batch_size,
        tta=args.tta,
        visualization=visualization if args.show or args.show_dir else None,
        out=args.out,
        out_item=args.out_item,
        **get_corruption_options(args),
        **get_run_options(args),
    )
    return 0
