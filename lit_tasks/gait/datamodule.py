"""The DataModule for gait recognition."""

import itertools
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from lit_tasks.core.data.file_records import unpacked
from lit_tasks.core.data.index import Images, name_keys
from lit_tasks.core.data.provenance import Provenance, Purpose
from lit_tasks.core.data.samples import with_pixels
from lit_tasks.core.datamodule import NO_DATA, TaskDataModule, derived
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.io.pictures import displayable, write_grid
from lit_tasks.core.module import TaskModule
from lit_tasks.core.nn.transfer import upload
from lit_tasks.gait import demo
from lit_tasks.gait.evaluation.protocols import arrange, default_protocol, read_protocol
from lit_tasks.gait.formats.layout import Partition, open_sequences, settings_of
from lit_tasks.gait.formats.store import is_store
from lit_tasks.gait.formats.tree import SequenceFiles, Sequences, summary
from lit_tasks.gait.preprocessing import ENOUGH_FRAMES, FEWEST_FRAMES, Preprocessing
from lit_tasks.gait.samples import Clips
from lit_tasks.gait.sampling import SubjectSampler
from lit_tasks.gait.transforms import FrameChoice, reshaped

log = logging.getLogger(__name__)

PICTURED_FRAMES = 4


class GaitDataModule(TaskDataModule):
    """Silhouettes, as P x K batches ``(clips [B, T, H, W], labels [B])``.

    Where clips differ in length they are padded, and ``lengths [B]`` follows.

    Args:
        root: A folder of <subject>/<type>/<view>/ or <subject>/<sequence>/ with images or
            OpenGait's .pkl files in each, or a store made by lit-tasks prepare.
        val_subjects: The subjects kept out of training for validation: how many of the last in
            name order, or their names. By default the last quarter.
        gallery_types: Without a protocol, the types that form the gallery; the others are probes.
            By default a partition's lists decide, or else the first half in name order.
        frame_size: The height of an aligned frame; by default a store's own, or else 64.
            Its width is 44/64 of that.
        frames: The frames of a training clip: a number, the least and most to draw it from, or
            null for all. Scoring uses all.
        sequences_per_subject: K. P is batch_size over K.
        augmentations: Applied in turn to each training batch on the device, one draw per clip.
        batch_size: The global training batch, split over the ranks.
        eval_batch_size: The batch of each device when scoring.
        num_workers: Loader processes per device; by default none on a CPU, else up to 12.
        ordered: Whether a training clip is a stretch of its sequence, and not frames in no order.
        skipped_frames: How many frames longer that stretch is than the clip taken from it.
        max_frames: Where all frames are used, the most to take from the start.
        partition: OpenGait's JSON of TRAIN_SET and TEST_SET, in place of val_subjects. Its
            PROBE_SET and GALLERY_SET, if any, give the roles.
        protocol: How validation is scored: casia_b, oumvlp, gait3d, grew, ccpg, sustech1k or
            another shipped name, or a YAML file.
        modality: Which of several .pkl files in a folder to use, in name order from 0.
        test_root: Another data set for test. By default test scores the validation subjects.
        test_partition: The JSON whose TEST_SET is scored there; by default all its subjects are.
        test_protocol: How test is scored; by default as validation is.
        remove_specks: Whether to clear small, stray pieces from each frame before aligning it.
            By default images are cleared, and pickles and stores are taken as they are.
        reshape_subjects: How much to change each subject's proportions at each step, alike in all
            of its clips, such as 0.08. It stands in for more subjects.
    """

    demo = demo

    def __init__(
        self,
        root: str | Path,
        val_subjects: int | list[str] | None = None,
        gallery_types: list[str] | None = None,
        frame_size: int | None = None,
        frames: int | tuple[int, int] | None = 30,
        sequences_per_subject: int = 4,
        augmentations: Sequence[nn.Module] = (),
        batch_size: int = 32,
        eval_batch_size: int = 8,
        num_workers: int | None = None,
        ordered: bool = False,
        skipped_frames: int = 0,
        max_frames: int | None = None,
        partition: str | None = None,
        protocol: str | None = None,
        modality: int | None = None,
        test_root: str | None = None,
        test_partition: str | None = None,
        test_protocol: str | None = None,
        remove_specks: bool | None = None,
        reshape_subjects: float = 0.0,
    ) -> None:
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        if isinstance(val_subjects, int) and val_subjects < 0:
            raise InputError(f"data.val_subjects is {val_subjects}. Give a count from 0, or names.")
        self.val_subjects, self.gallery_types = val_subjects, gallery_types
        self.frame_size, self.modality, self.remove_specks = frame_size, modality, remove_specks
        self.choice = FrameChoice(frames, ordered, skipped_frames, max_frames)
        self.sequences_per_subject, self.reshape_subjects = sequences_per_subject, reshape_subjects
        self.partition, self.test_root, self.test_partition = partition, test_root, test_partition
        self._opened: dict[Any, Sequences] = {}
        self.has_test = bool(test_root or test_partition or test_protocol)
        named = {"val": protocol, "test": test_protocol or protocol}
        self.protocols = {split: read_protocol(name) for split, name in named.items() if name}

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        if len(self._subjects.train) < 2:
            raise InputError(
                f"Training needs two subjects in {self.folder} beside the "
                f"{len(self._subjects.scored)} for validation. "
                + ("Check data.partition." if self.partition else "Lower data.val_subjects.")
            )
        return self._subjects.train

    @property
    def fingerprint(self) -> str:
        return digest(SequenceFiles(self._sequences).names)

    @derived
    def preprocessing(self) -> Preprocessing:  # type: ignore[override]
        def shortest() -> int:
            return int(self._sequences.lengths.min().clip(FEWEST_FRAMES, ENOUGH_FRAMES))

        size, remove_specks, cleans_pickles = self._conversion
        return {
            "frame_size": size,
            "max_frames": self.choice.limit,
            "modality": self.modality,
            "remove_specks": remove_specks,
            "cleans_pickles": cleans_pickles,
            "min_frames": self._setting("min_frames", None, FEWEST_FRAMES, shortest),
        }

    @property
    def validates_on_test(self) -> bool:
        """The scored people of a published partition or protocol are its test set."""
        return bool(self.partition or "val" in self.protocols) and not (
            self.test_root or self.test_partition
        )

    def read_split(self, split: str) -> Clips | None:
        if split == "train":
            return Clips(self._sequences, *_rows_of(self._sequences, self.names), self.choice)
        if split == "test" and not self.has_test:
            return None
        sequences, subjects = (
            self._test_data() if split == "test" else (self._sequences, self._subjects)
        )
        if not subjects.scored:
            return None
        rows, labels = _rows_of(sequences, subjects.scored)
        keys = np.asarray(sequences.keys[rows])
        listed = subjects.probes, subjects.gallery
        protocol = self.protocols.get(split) or default_protocol(keys, self.gallery_types, *listed)
        probe_gallery, used = arrange(protocol, keys, *listed)
        return Clips(sequences, rows[used], labels[used], self.choice, probe_gallery)

    def train_sampler(self, world_size: int, rank: int) -> SubjectSampler:
        clips: Any = self.split("train")
        shape = self.sequences_per_subject, self.batch_size
        return SubjectSampler(clips.labels, *shape, self._seed, world_size, rank)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        moved = super().transfer_batch_to_device(batch, device, dataloader_idx)
        if not hasattr(batch, "lengths"):
            return moved
        # A net plans its work from the lengths, which it could not read back without waiting.
        # DDP would move a tensor after all, so our modules get an array.
        ours = self.trainer and isinstance(self.trainer.lightning_module, TaskModule)
        return moved._replace(lengths=np.asarray(batch.lengths) if ours else batch.lengths)

    def augment_batch(self, batch: Any) -> Any:
        if not self.reshape_subjects:
            return super().augment_batch(batch)
        clips, labels = batch[:2]
        # Not by rank, since a subject's clips are spread over the ranks.
        rng = np.random.default_rng([self._seed, self._epoch, self._batches_done])
        builds = torch.from_numpy(rng.standard_normal((len(self.names), 10), np.float32))
        own = upload(builds, clips.device)[labels] * self.reshape_subjects
        clips = reshaped(clips / 255, own[:, :4], 1.5 * own[:, 4:])
        return with_pixels(batch, self._augment(clips))

    def draw_batch(self, batch: Any, path: Path) -> None:
        strips = [np.hstack(displayable(clip[:PICTURED_FRAMES, None])) for clip in batch[0]]
        write_grid(path, strips, captions=[self.names[n] for n in batch[1].tolist()])

    @derived
    def _conversion(self) -> tuple[int, bool, bool]:
        """The frame size, and whether specks are removed from images and from pickles."""
        usual = settings_of(Path(NO_DATA) if self.root == NO_DATA else self.folder)
        stored = self.root != NO_DATA and is_store(self.folder)
        if stored and self.remove_specks not in (None, usual["remove_specks"]):
            raise InputError(
                f"{self.folder} was prepared with another remove_specks. "
                "Leave data.remove_specks out."
            )
        size, specks = (
            self._setting(name, given, usual[name])
            for name, given in (
                ("frame_size", self.frame_size),
                ("remove_specks", self.remove_specks),
            )
        )
        pickles = self._setting("cleans_pickles", self.remove_specks, False)
        return size, usual["remove_specks"] if stored else specks, pickles

    @property
    def _sequences(self) -> Sequences:
        return self._open(self.folder)

    def follow(self, trained_on: Provenance, purpose: Purpose) -> None:
        super().follow(trained_on, purpose)
        trained, record = trained_on.preprocessing, trained_on.split
        if record and record["train"] and self.root != NO_DATA:
            # Frames that were aligned another way never match, so then their names must tell.
            same_way = (trained["frame_size"], trained["remove_specks"]) == self._conversion[:2]
            self._keeper.by_name = not same_way

    def _training_files(self) -> Images:
        return SequenceFiles(self._sequences)

    def _open(self, root: Path) -> Sequences:
        size, *cleaning = self._conversion
        if (key := (root, size, *cleaning)) not in self._opened:
            self._opened[key] = open_sequences(root, size, self.modality, *cleaning)
            log.info(f"{root} has {summary(self._opened[key])}.")
        return self._opened[key]

    @derived
    def _subjects(self) -> Partition:
        everyone, keeper = _everyone(self._sequences), self._keeper
        drawn = partial(Partition.hold_out, self.val_subjects, everyone)
        record = keeper.trained_on.split
        runs_count = len(unpacked(record["held_out"])) if record else None
        # In other data too, a protocol or another count than the run's says whom to score.
        recounted = self.protocols or self.val_subjects not in (None, runs_count)
        if self.partition:
            chosen = _read_partition(self.partition, self.folder, self._sequences)
        elif isinstance(self.val_subjects, list) or (recounted and keeper.scores_other_data):
            chosen = drawn()
        else:
            held_out = keeper.hold_out(
                name_keys(everyone), lambda: np.isin(everyone, drawn().scored)
            )
            chosen = Partition.hold_out(list(itertools.compress(everyone, held_out)), everyone)
        keeper.held_out = name_keys(chosen.scored)
        return chosen

    def _test_data(self) -> tuple[Sequences, Partition]:
        root = typed_path(self.test_root) if self.test_root else self.folder
        sequences = self._open(root) if self.test_root else self._sequences
        if self.test_partition:
            return sequences, _read_partition(self.test_partition, root, sequences)
        return sequences, Partition([], _everyone(sequences)) if self.test_root else self._subjects


def _everyone(sequences: Sequences) -> list[str]:
    return list(dict.fromkeys(sequences.keys[:, 0].tolist()))


def _read_partition(name: str, root: Path, sequences: Sequences) -> Partition:
    """The file is looked for in the data's folder, and then in the working one."""
    path = typed_path(name)
    return Partition.read(
        path if path.exists() and not (root / path).exists() else root / path, _everyone(sequences)
    )


def _rows_of(sequences: Sequences, subjects: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of some subjects' sequences, and each one's place in ``subjects``."""
    label_of = {name: label for label, name in enumerate(subjects)}
    labels = np.array([label_of.get(name, -1) for name in sequences.keys[:, 0].tolist()])
    return np.flatnonzero(labels >= 0), labels[labels >= 0]
