"""The DataModule for face recognition."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import typed_path
from lit_tasks.core.images import Size, height_and_width
from lit_tasks.core.transforms import RandomFlip
from lit_tasks.face import demo, layout
from lit_tasks.face.formats import noise
from lit_tasks.face.pairs import choose_held_out
from lit_tasks.face.samples import Identities, PairSet, ScoredFaces, TrainingFaces


class FaceDataModule(TaskDataModule):
    """Faces and pair sets, read in place, as ``(images [B, 3, H, W], labels [B])`` batches.

    Args:
        root: A folder with train.rec, TFRecord or OFRecord files, or identity folders, either in
            it or in train/. Or one such file. ":noise:N" is random pixels of N identities.
        val_pairs: One or more pair sets, relative to root: .bin files, pair lists, IJB folders,
            or folders of identities. By default pairs.txt, else val/, else every .bin.
        test_pairs: Likewise. By default test/, if that exists.
        image_size: Height and width that the faces are stretched to.
        augmentations: Applied in turn to each training batch, on the device; by default a flip.
        batch_size: The global training batch, split over the ranks.
        eval_batch_size: The batch of each device when scoring.
        num_workers: Loader processes per device; by default none on a CPU, else up to 12.
        val_identities: If there is no pair set, how many identities to keep out of training and
            draw pairs from. Below 1 it is a share of them, but at most 500.
    """

    demo_name = demo.NAME
    write_demo = staticmethod(demo.write_demo)
    validation_hint = "--data.val_identities 0.1 holds out a tenth of the people."

    def __init__(
        self,
        root: str | Path,
        val_pairs: str | list[str] | None = None,
        test_pairs: str | list[str] | None = None,
        image_size: Size = 112,
        augmentations: Sequence[nn.Module] | None = None,
        batch_size: int = 128,
        eval_batch_size: int = 128,
        num_workers: int | None = None,
        val_identities: float = 0,
    ) -> None:
        augmentations = [RandomFlip()] if augmentations is None else augmentations
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        self.pair_sets = {"val": val_pairs, "test": test_pairs}
        self.image_size = height_and_width(image_size)
        self.val_identities = val_identities
        self._noise = noise.ROOT.fullmatch(str(root)) is not None

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return self._identities["train"].names

    @property
    def fingerprint(self) -> str:
        return self._identities["train"].fingerprint

    @property
    def preprocessing(self) -> dict[str, Any]:
        return {"size": self.image_size}

    @property
    def is_synthetic(self) -> bool:
        return self._noise or super().is_synthetic

    @cached_property
    def folder(self) -> Path:
        root = typed_path(self.root)
        return root if self._noise else root.parent if root.is_file() else super().folder

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.pair_sets["test"]:
            # Better to hear of a missing set now than after three days.
            for path in self._pair_paths("test"):
                layout.check_pair_set_exists(path)
        super().setup(stage)

    def read_split(self, split: str) -> TrainingFaces | ScoredFaces | None:
        if split == "train":
            train = self._identities["train"]
            return TrainingFaces(train.images, train.labels, self.image_size)
        sets: dict[str, PairSet] = layout.open_pair_sets(self._pair_paths(split))
        if split == "val" and not sets and self.val_identities:
            sets = {"held_out": layout.drawn_from(self._identities["val"])}
        return ScoredFaces(sets, self.image_size) if sets else None

    def identities(self, split: str) -> list[str]:
        faces: Any = self.split(split)
        return [name for one in faces.sets.values() for name in one.people] if faces else []

    def _pair_paths(self, split: str) -> list[Path]:
        named = self.pair_sets[split]
        if self._noise:
            return []
        if named is None:
            return layout.default_pair_sets(self.folder, split)
        names = [named] if isinstance(named, str) else named
        return [self.folder / typed_path(name) for name in names]

    @cached_property
    def _identities(self) -> dict[str, Identities]:
        """Those for ``train``, and for ``val`` if some are held out."""
        root = typed_path(self.root)
        if self._noise:
            found = noise.make_noise(str(self.root), self.image_size)
        else:
            found = layout.open_identities(root if root.is_file() else self.folder)
        if len(found.names) < 2:
            raise InputError(
                f"{self.folder} has one identity, {found.names[0]}. Training needs two or more."
            )
        if not self.val_identities or self._pair_paths("val"):
            return {"train": found}
        held_out = choose_held_out(found.labels, self.val_identities)
        return {"train": found.only(~held_out), "val": found.only(held_out)}
