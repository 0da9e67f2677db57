"""Where the results of ``validate`` and ``test`` go, so that a run's own are never replaced."""

from pathlib import Path
from typing import Any

from lit_tasks.core.checkpoint.format import CheckpointFile
from lit_tasks.core.data.file_records import compare_split
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.runs.folder import RunFolder, unused_path
from lit_tasks.runs.resuming import refused_changes
from lit_tasks.runs.same_data import has_summary, origin_of, root_of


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
        return root_of(config) == root_of(origin_of(checkpoint)["config"])
    if checkpoint.description["split"]["train"] is None:
        return has_summary(checkpoint, data)
    return not compare_split(checkpoint.description["split"]["val"], data.split("val"))
