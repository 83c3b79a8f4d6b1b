"""`mambacnn demo`."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--work-dir", metavar="DIR", default="work_dirs", help="parent of the new work directory"
    )


def run(args: Namespace) -> int:
    from ..apis.demo import run_demo

    page = run_demo(args.work_dir)
    print("\nThe leaves were synthetic, so the scores say nothing about real plants.")
    print(f"Checkpoints and logs: {page.parents[1]}\nReport: {page}")
    return 0
