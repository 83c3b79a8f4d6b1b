"""`mambacnn report`."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "work_dirs", nargs="+", metavar="WORK_DIR", help="a tested run, or a directory of runs"
    )
    parser.add_argument(
        "--out", default="report", metavar="DIR", help="the output directory (default: report)"
    )
    parser.add_argument(
        "--names", nargs="+", metavar="NAME", help="one model name for each WORK_DIR, in order"
    )
    parser.add_argument(
        "--class-name",
        nargs=2,
        action="append",
        default=[],
        metavar=("CLASS", "NAME"),
        help="show CLASS as NAME; may be repeated",
    )
    parser.add_argument(
        "--features", nargs="+", default=[], metavar="FILE", help="feature files to plot"
    )


def run(args: Namespace) -> int:
    from ..apis.report import report

    options = dict(names=args.names, class_names=dict(args.class_name), features=args.features)
    print(f"The report is in {report(args.work_dirs, args.out, **options)}")
    return 0
