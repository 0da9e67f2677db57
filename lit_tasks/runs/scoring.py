"""Where the results of ``validate`` and ``test`` go, so that a run's own are never replaced."""

from pathlib import Path
from typing import Any

from lit_tasks.core.checkpoint.format import CheckpointFile, Description
from lit_tasks.core.data.provenance import SplitRecord
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.paths import typed_path
from lit_tasks.runs.folder import RunFolder, unused_path
from lit_tasks.runs.resuming import refused_changes
from lit_tasks.runs.same_data import has_summary, origin_of

NOT_THESE_FILES: SplitRecord = {
    "pool": {"count": 0, "keys": "", "digests": {}},
    "val": None,
    "held_out": "",
    "format_1": False,
}


def place_format_1_data(checkpoint: CheckpointFile, data: TaskDataModule) -> Description:
    """Format 1 records no files, so only the run's own data tells what it held out."""
    saved, origin = checkpoint.description, origin_of(checkpoint)
    if not origin or saved["split"]["pool"] or has_summary(checkpoint, data):
        return saved
    same_place = _root(origin["config"]) == str(typed_path(data.root).absolute())
    if same_place and data.split_record["held_out"]:
        raise InputError(
            f"{data.root} has changed since {checkpoint.path} was written, and that file is too "
            "old to record what was held out. Restore the data, or score a folder of new files."
        )
    return saved | {"split": NOT_THESE_FILES}


def results_folder(
    folder: RunFolder,
    checkpoint: CheckpointFile,
    config: dict[str, Any],
    data: TaskDataModule,
    testing: bool,
) -> RunFolder:
    """The run's folder for its own checkpoints on its own data, and else a new one inside it."""
    in_folder = Path(checkpoint.path).resolve().is_relative_to(folder.path.resolve())
    if not folder.last.exists() or (in_folder and _is_own_data(checkpoint, config, data, testing)):
        return folder
    return RunFolder(unused_path(folder.path / "scores" / data.folder.resolve().name))


def _is_own_data(
    checkpoint: CheckpointFile, config: dict[str, Any], data: TaskDataModule, testing: bool
) -> bool:
    if not origin_of(checkpoint):
        return False
    if any(change.startswith("data.") for change in refused_changes(checkpoint, config)):
        return False
    if testing and data.split("test"):
        # A run does not read its test files, so it knows only where they are.
        return _root(config) == _root(origin_of(checkpoint)["config"])
    if checkpoint.description["split"]["pool"] is None:
        return has_summary(checkpoint, data)
    return not data.changes("val")


def _root(config: dict[str, Any]) -> str | None:
    return config["data"].get("init_args", {}).get("root")
