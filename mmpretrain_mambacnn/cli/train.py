"""`mambacnn train`."""

from argparse import ArgumentParser, Namespace

from .options import add_run_options, get_run_options, parse_image_size


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or a packaged config's name")
    parser.add_argument("--epochs", metavar="N", type=int, help="epochs, which the phases divide")
    parser.add_argument("--lr", type=float, help="the peak learning rate")
    parser.add_argument("--batch-size", metavar="N", type=int, help="batch size of each process")
    parser.add_argument(
        "--img-size", metavar="SIZE", nargs="+", help="input size: SIDE, HEIGHT WIDTH or HxW"
    )
    parser.add_argument(
        "--folds", metavar="K", type=int, help="cross-validate on K stratified group folds"
    )
    parser.add_argument(
        "--resume",
        metavar="CHECKPOINT",
        nargs="?",
        const="auto",
        help="continue from this checkpoint, or from the work directory's last",
    )
    parser.add_argument(
        "--no-validate", action="store_true", help="skip validation and calibration"
    )
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate with the batch size"
    )
    parser.add_argument(
        "--no-persistent-workers", action="store_true", help="restart dataloader workers each epoch"
    )
    add_run_options(parser)


def run(args: Namespace) -> int:
    from ..apis.train import train

    options = dict(
        epochs=args.epochs,
        lr=args.lr,
        batch_size=args.batch_size,
        img_size=parse_image_size(args.img_size),
        resume=args.resume == "auto" or args.resume or False,
        validate=not args.no_validate,
        auto_scale_lr=args.auto_scale_lr,
        persistent_workers=not args.no_persistent_workers,
        **get_run_options(args),
    )
    if args.folds is None:
        train(args.config, **options)
    else:
        from ..apis.folds import cross_validate

        cross_validate(args.config, args.folds, **options)
    return 0
