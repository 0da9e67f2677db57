"""The checkpoint file: its format version and safe reading."""

import json
import pickle
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch
from safetensors import safe_open
from safetensors.torch import load_file

from lit_tasks.core.checkpoint.shards import SHARDS, locate_tables
from lit_tasks.core.checkpoint.state_dicts import find_state_dict
from lit_tasks.core.checkpoint.tensors_only import read_tensors_only
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import read_json
from lit_tasks.core.io.paths import kind_of_file, typed_path

KEY = "lit_tasks"
"""The entry of a Lightning checkpoint that describes the module."""
FORMAT_VERSION = 2
# What format 1 did, and had no need to record.
FORMAT_1_PREPROCESSING: dict[str, dict[str, Any]] = {
    "classification": {"white_level": 2**16 - 1, "transparency": "hidden", "multilabel": False},
    "face": {"white_level": 2**16 - 1, "transparency": "hidden"},
    "gait": {"remove_specks": False, "cleans_pickles": False},
    "pose": {"white_level": 2**16 - 1, "transparency": "hidden", "whole_frames": False},
}


class Description(TypedDict):
    """All that a checkpoint needs beside the weights, as plain data. docs/python.md explains it."""

    format: int
    task: str
    model: dict[str, Any]
    names: list[str] | None
    normalization: dict[str, list[float]] | None
    preprocessing: dict[str, Any]
    scores: dict[str, float]
    split: Any
    impostors: Any
    thresholds: NotRequired[list[float]]
    temperature: NotRequired[float]


@dataclass(frozen=True)
class CheckpointFile:
    """What our checkpoint, our export or another program's file of weights holds.

    ``choice`` names the weights to take from another program's file that has several.
    """

    path: Path | str
    content: dict[str, Any]
    choice: str = ""

    @property
    def is_ours(self) -> bool:
        return KEY in self.content

    @cached_property
    def weights(self) -> dict[str, Any]:
        """The state dict, without the prefixes of DataParallel and the like."""
        if not self.is_ours:
            return find_state_dict(self.content, self.path, self.choice)
        return {k.removeprefix("module."): v for k, v in self.content.get("state_dict", {}).items()}

    @cached_property
    def description(self) -> Description:
        """In today's format."""
        if not self.is_ours:
            raise InputError(
                f"{self.path} was not written by a lit_tasks module. To train from its weights or "
                "score them, pass it as fine_tune.weights; to predict, describe it with --config."
            )
        saved = self.content[KEY]
        if saved["format"] > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {saved['format']}; this lit_tasks reads up to "
                f"{FORMAT_VERSION}. Upgrade it."
            )
        if SHARDS in self.content:
            return saved | {"names": json.loads(saved["names"])}
        return _from_format_1(saved, self.content) if saved["format"] == 1 else saved


def _from_format_1(saved: Any, content: dict[str, Any]) -> Description:
    # Its first files have their scores only in the callback's state.
    scores = content.get("callbacks", {}).get("Checkpoints", {}).get("scores", {})
    known = saved["preprocessing"]
    if "remove_specks" in known:
        known = known | {"cleans_pickles": known["remove_specks"]}
    return (
        {"scores": scores}
        | saved
        | {
            "format": 2,
            "preprocessing": known and FORMAT_1_PREPROCESSING.get(saved["task"], {}) | known,
            "split": {"train": None, "val": None, "held_out": "", "format_1": True},
            "impostors": None,
        }
    )


def read_checkpoint(path: str | Path) -> CheckpointFile:
    """Map tensors and read plain data. Code in the file is never run.

    ``FILE#ENTRY`` chooses among several sets of weights.
    """
    file, choice = typed_path(path), ""
    if not file.is_file() and "#" in file.name[1:]:
        name, _, choice = file.name.rpartition("#")
        file = file.with_name(name)
    if not file.is_file():
        raise InputError(f"There is no checkpoint {path}. Check the path.")
    try:
        content = _read(file)
    # A damaged file can raise almost anything.
    except Exception as error:
        if file.suffix != ".ckpt" and (kind := kind_of_file(file)):
            raise InputError(
                f"{path} is {kind}, not a checkpoint. Give a .ckpt, .safetensors or .pt file."
            ) from error
        raise InputError(
            f"{path} is damaged, is no checkpoint, or holds more than tensors and plain data. "
            "Use another checkpoint."
        ) from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no weights by name. Use another checkpoint.")
    if KEY not in content and description_beside(file).exists():
        saved = read_json(description_beside(file))
        if isinstance(saved, dict) and {"format", "task", "model"} <= saved.keys():
            content = {"state_dict": content, KEY: saved}
    if KEY in content:
        locate_tables(content, file)
    return CheckpointFile(file, content, choice)


def _read(path: Path) -> Any:
    if path.suffix.lower() != ".safetensors":
        return _read_pickled(path)
    with safe_open(path, "pt") as file:
        described = (file.metadata() or {}).get(KEY)
    return {"state_dict": load_file(path)} | ({KEY: json.loads(described)} if described else {})


def _read_pickled(path: Path) -> Any:
    try:
        # Files from before torch 1.6 are no archives, and cannot be mapped.
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        content = read_tensors_only(path)
        # Of another program's file only the weights are used, but a run resumes from all of ours.
        if KEY in content:
            raise
        return content


def description_beside(path: Path) -> Path:
    """Where a plain state dict has its description."""
    return path.with_name(f"{path.name}.json")
