"""The runs that a comparison consists of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Trial:
    """One run of a comparison: a config file or packaged name, and the settings that vary."""

    config: str
    seed: int = 0
    epochs: int = 10
    train_fraction: float = 0.25
    num_folds: int | None = None

    @property
    def name(self) -> str:
        """The name of the run's work directory and summary file."""
        percent = f"{100 * self.train_fraction:g}"
        folds = f"-{self.num_folds}fold" if self.num_folds else ""
        return f"{Path(self.config).stem}-{percent}pct-{self.epochs}e{folds}-seed{self.seed}"


# Ten epochs of the larger models would take an hour or more each on a CPU.
_BASELINE_EPOCHS = dict(
    efficientnet_b0_tomato=10,
    vision_mamba_tomato=10,
    resnet50_tomato=3,
    resnet50_tomato_low_lr=3,
    vision_mamba_18m_tomato=2,
    vit_base_tomato=1,
)
_ABLATIONS = ("concat", "algorithm1", "no_attention", "euler", "no_mambamix", "adamw")
ZOO_TRIALS = (
    Trial("mambacnn_tomato"),
    Trial("mambacnn_tomato", epochs=30, train_fraction=1),
    *(Trial(name, epochs=epochs) for name, epochs in _BASELINE_EPOCHS.items()),
    *(Trial("efficientnet_b0_tomato", epochs=epochs, train_fraction=1) for epochs in (10, 30)),
    Trial("mambacnn_tomato_unscaled_gate", train_fraction=1),
    *(Trial("mambacnn_tomato_unscaled_gate", seed) for seed in range(3)),
    *(Trial(f"mambacnn_tomato_{name}") for name in _ABLATIONS),
)


def plan_trials(
    configs: Sequence[str] = (), seeds: Sequence[int] | None = None, **settings: float | None
) -> list[Trial]:
    """List the trials of `configs`, or else `ZOO_TRIALS`.

    Args:
        configs: Config files or packaged names.
        seeds: Each config runs with each of these seeds.
        **settings: `epochs`, `train_fraction` and `num_folds`. `None` keeps a trial's default.

    Returns:
        The trials, without duplicates.
    """
    changes: dict = {key: value for key, value in settings.items() if value is not None}
    trials = [Trial(config) for config in configs] or ZOO_TRIALS
    planned = (replace(t, seed=seed, **changes) for t in trials for seed in seeds or [t.seed])
    return list(dict.fromkeys(planned))
