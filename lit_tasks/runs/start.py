"""What a command starts from. It is decided once, and each file is read once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lit_tasks.core.checkpoint.format import CheckpointFile, Description, read_checkpoint
from lit_tasks.core.data.provenance import Purpose
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.paths import typed_path
from lit_tasks.runs.folder import RunFolder


@dataclass(frozen=True)
class Start:
    """The weights that ``fit``, ``validate`` or ``test`` begins with.

    Attributes:
        purpose: Whether they are resumed, fine-tuned or scored.
        checkpoint: The whole state, for Lightning to restore.
        weights: Or else the file of ``fine_tune.weights``. With neither, the net is as built.
        named: The checkpoint that ``--ckpt_path`` names, which a run's own ``last.ckpt`` outranks.
    """

    purpose: Purpose
    checkpoint: CheckpointFile | None = None
    weights: CheckpointFile | None = None
    named: Path | None = None

    @property
    def description(self) -> Description | None:
        """Another program's weights have none."""
        if self.checkpoint:
            return self.checkpoint.description
        return self.weights.description if self.weights and self.weights.is_ours else None


def decide_start(fitting: bool, ckpt_path: Any, weights: str | None, folder: RunFolder) -> Start:
    """``ckpt_path`` and ``weights`` are the settings as the user gave them."""
    named = None
    if ckpt_path and not (fitting and ckpt_path == "last"):
        aliases = {"last": folder.last, "best": folder.best}
        named = aliases.get(str(ckpt_path)) or typed_path(ckpt_path)
    own = folder.last if folder.last.exists() else None
    if own and weights and not (fitting or named):
        _check_weights_are_the_runs(weights, folder)
    if path := (own or named) if fitting else (named or own):
        return Start("resume" if fitting else "score", read_checkpoint(path), named=named)
    file = read_checkpoint(weights) if weights else None
    return Start("fine_tune" if fitting else "score", weights=file)


def _check_weights_are_the_runs(weights: str, folder: RunFolder) -> None:
    """Other weights than those a run started from are meant to be scored, and would not be."""
    if folder.config.exists():
        first = yaml.safe_load(folder.config.read_bytes())["fine_tune"]["weights"]
        if str(typed_path(weights).resolve()) != first:
            raise InputError(
                f"{folder.path} has a run of its own. To score {weights}, give it another folder "
                "with --trainer.default_root_dir; to score the run, add --ckpt_path last."
            )
