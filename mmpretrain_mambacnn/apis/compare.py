"""Train and test a set of configs on the same data, skipping finished work."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process

from ..engine.recipe import ConfigMismatchError
from ..errors import UserError
from ..evaluation.corruptions import CORRUPTIONS
from ..io.files import expand_user_path, write_json
from ..reporting.trials import ZOO_TRIALS, Trial
from ..zoo import find_config
from .experiments import complete_experiment
from .runs import load_run, summarise


def run_trials(
    trials: Sequence[Trial] = ZOO_TRIALS,
    work_dir: str | Path = "work_dirs/zoo",
    *,
    results: str | Path | None = None,
    robustness: Sequence[str] = tuple(CORRUPTIONS),
    **options: Any,
) -> Iterator[Path]:
    """Train and test each trial. An interrupted trial resumes, and a finished one is skipped.

    A trial whose settings or data have changed gets a new directory, with the suffix `-v2`.

    Args:
        trials: The runs. By default, those of the model zoo.
        work_dir: The parent of the trials' work directories.
        results: A directory for a JSON summary of each trial.
        robustness: The corruptions to test under.
        **options: `field_root` as in `test`, and arguments of `train`.

    Yields:
        Each trial's work directory, once it is tested.
    """
    if "randomness.seed" in (options.get("cfg_options") or {}):
        raise UserError("cfg_options cannot set randomness.seed: each trial has its own seed.")
    for trial in trials:  # A misspelled name must not stop the command hours later.
        find_config(trial.config)
    for trial in trials:
        overrides: dict[str, float] = {"randomness.seed": trial.seed}
        if trial.train_fraction != 1:  # Otherwise the run equals that of the unedited config.
            overrides["train_dataloader.dataset.train_fraction"] = trial.train_fraction
        settings: dict[str, Any] = dict(options, epochs=trial.epochs, robustness=robustness)
        settings["cfg_options"] = {**overrides, **(options.get("cfg_options") or {})}
        for number in count(1):
            directory = expand_user_path(work_dir) / f"{trial.name}{f'-v{number}' * (number > 1)}"
            with suppress(ConfigMismatchError):
                complete_experiment(trial.config, directory, trial.num_folds, **settings)
                break
        if results and is_main_process():
            write_json(Path(results, f"{trial.name}.json"), summarise(load_run(directory)), None)
        yield directory
