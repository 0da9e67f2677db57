"""The DataModule for face recognition."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from torch import nn

from lit_tasks.core.data.augmentations import RandomFlip
from lit_tasks.core.data.index import (
    Images,
    LabelledImages,
    Subset,
    check_some_are_left,
    listed_twice,
    name_keys,
)
from lit_tasks.core.data.label_lists.settings import Column, ListSettings
from lit_tasks.core.data.label_lists.splits import Listed, advice
from lit_tasks.core.datamodule import NO_DATA, TaskDataModule, derived
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.images import Size, height_and_width
from lit_tasks.core.io.paths import typed_path
from lit_tasks.face import demo
from lit_tasks.face.detector import FaceDetector
from lit_tasks.face.formats import layout, noise
from lit_tasks.face.pairs import choose_held_out
from lit_tasks.face.photos import Aligner
from lit_tasks.face.preprocessing import Preprocessing
from lit_tasks.face.samples import PairSet, ScoredFaces, TrainingFaces


class FaceDataModule(TaskDataModule):
    """Faces and pair sets, read in place, as ``(images [B, 3, H, W], labels [B])`` batches.

    Args:
        root: A folder with identity folders, a list of identities, or train.rec, tar, TFRecord or
            OFRecord files, either in it or in train/. Or one such file. ":noise:N" is random
            pixels of N identities.
        val_pairs: One or more pair sets, relative to root: .bin files, pair lists, IJB folders,
            or folders of identities. By default pairs.txt, else val/, else every .bin.
        test_pairs: Likewise. By default test/, if that exists.
        image_size: Height and width that the faces are stretched to.
        augmentations: Applied in turn to each training batch, on the device; by default a flip.
        batch_size: The global training batch, split over the ranks.
        eval_batch_size: The batch of each device when scoring; by default 128, or fewer on a CPU.
        num_workers: Loader processes per device; by default none on a CPU, else up to 12.
        val_identities: If there is no pair set, how many identities to keep out of training and
            draw pairs from. Below 1 it is a share of them, but at most 500.
        white_level: The value of white in 16-bit files, such as 4095; by default judged from them.
        labels: A list of identities or a folder of their folders, from root; or one for each
            split. By default the lists that lie in root, else its folders.
        image_folder: Where a list's images are, from root; by default they are searched for.
        image_column: The head or the number of a list's images.
        label_column: Likewise, of its identities.
        split_column: Likewise, of a column of train, val and test.
        align: Whether to find and align each image's face, once, into the cache. By default
            photos are aligned, and packs and tight crops are not, as judged from a sample.
        detector: YuNet's file, or its name on the hub.
    """

    demo = demo

    def __init__(
        self,
        root: str | Path,
        val_pairs: str | list[str] | None = None,
        test_pairs: str | list[str] | None = None,
        image_size: Size = 112,
        augmentations: Sequence[nn.Module] | None = None,
        batch_size: int = 128,
        eval_batch_size: int | None = None,
        num_workers: int | None = None,
        val_identities: float = 0,
        white_level: int | None = None,
        labels: str | dict[str, str] | None = None,
        image_folder: str | None = None,
        image_column: Column | None = None,
        label_column: Column | None = None,
        split_column: Column | None = None,
        align: bool | None = None,
        detector: str | None = None,
    ) -> None:
        augmentations = [RandomFlip()] if augmentations is None else augmentations
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        self.white_level = white_level
        self.pair_sets = {"val": val_pairs, "test": test_pairs}
        self.image_size = height_and_width(image_size)
        self.val_identities = val_identities
        columns = image_column, label_column, split_column
        self._lists = ListSettings(layout.LISTS.label_heads, labels, image_folder, *columns, False)
        self.align, self._detector = align, FaceDetector(detector)
        self._aligners: dict[str, Aligner] = {}
        self._opened: dict[str, dict[str, PairSet]] = {}
        self._noise = noise.ROOT.fullmatch(str(root)) is not None

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return self._identities["train"].names

    @property
    def fingerprint(self) -> str:
        return (
            f"noise-{len(self._found.names)}"
            if self._noise
            else digest(self._found.images.identity)
        )

    @derived
    def preprocessing(self) -> Preprocessing:  # type: ignore[override]
        # The size may have been chosen since the faces were aligned.
        size = height_and_width(self.image_size)
        return {**self._aligner.settings, "size": size, "align": self._aligns()}

    @derived
    def _aligner(self) -> Aligner:
        def files() -> Images:
            # Scoring alone need not open the training set.
            if self._keeper.purpose != "score" and self._keeper.files:
                return self._keeper.files
            scored = self._pair_sets("val") or self._pair_sets("test")
            return next(iter(scored.values())).images if scored else self._found.images

        settings: Preprocessing = {
            "size": self.image_size,
            **self._decoding(self.white_level, files),
        }
        # What it has done outlasts a change of the weights that the data follows.
        return self._aligners.setdefault(repr(settings), Aligner(self._detector, settings))

    def _aligns(self) -> bool | None:
        keeper = self._keeper
        if self.align is not None:
            return self.align
        if keeper.purpose != "fine_tune" and (trained := keeper.trained_on.preprocessing):
            return trained.get("align", False)
        if keeper.purpose == "score" or self.root == NO_DATA or not keeper.files:
            return None
        return self._aligner.decide(keeper.files)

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
            return self._training_faces(self._identities["train"])
        sets = self._pair_sets(split)
        if split == "val" and not sets and self._keeper.files and "val" in self._identities:
            sets = {"held_out": layout.drawn_from(self._identities["val"])}
        sets = {name: self._aligned(one) for name, one in sets.items()}
        return ScoredFaces(sets, self.preprocessing) if sets else None

    def _training_faces(self, train: LabelledImages) -> TrainingFaces:
        if not self.preprocessing["align"]:
            return TrainingFaces(train.images, train.labels, self.preprocessing)
        faces = self._aligner.align(train.images)
        rows = faces.rows_to_train_on()
        return TrainingFaces(Subset(faces, rows), train.labels[rows], self.preprocessing)

    def _aligned(self, pair_set: PairSet) -> PairSet:
        """Photos are aligned beside a pack of crops too, and any crops beside aligned photos."""
        align, aligner, images = self.preprocessing["align"], self._aligner, pair_set.images
        if pair_set.is_aligned or align is False:
            return pair_set
        if aligner.are_aligned(images) if align else not aligner.decide(images):
            return pair_set
        return replace(pair_set, images=aligner.align(images).to_score())

    def _pair_paths(self, split: str) -> list[Path]:
        named = self.pair_sets[split]
        if self._noise:
            return []
        if named is None:
            paths = layout.default_pair_sets(self.folder, split)
            # A list's faces take the place of their split's folder.
            return [p for p in paths if not (p.is_dir() and split in self._listed.splits)]
        return self._named_pair_paths(split)

    def _named_pair_paths(self, split: str) -> list[Path]:
        named = self.pair_sets[split] or []
        return [self.folder / typed_path(n) for n in ([named] if isinstance(named, str) else named)]

    @cached_property
    def _listed(self) -> Listed:
        if self._noise:
            return Listed({}, None)
        root, lists = typed_path(self.root), self._lists.following(self._keeper)
        pair_sets = [*self._named_pair_paths("val"), *self._named_pair_paths("test")]
        return layout.read_listed(root if root.is_file() else self.folder, lists, pair_sets)

    @cached_property
    def _found(self) -> LabelledImages:
        if self._noise:
            found = noise.make_noise(str(self.root), self.image_size)
        else:
            found = layout.open_identities(self.folder, self._listed)
        if len(found.names) < 2:
            raise InputError(
                f"{self.folder} has one identity, {found.names[0]}. Training needs two or more. "
                + advice(self.folder)
            )
        return found

    def _training_files(self) -> Images:
        return self._found.images

    def _pair_sets(self, split: str) -> dict[str, PairSet]:
        if split not in self._opened:
            paths = self._pair_paths(split)
            sets = layout.open_pair_sets(paths, self.folder, self._keeper.may_miss_files)
            if self._is_listed(split):
                sets = {split: layout.drawn_from(self._listed.splits[split])}
            self._opened[split] = sets
        return self._opened[split]

    def _is_listed(self, split: str) -> bool:
        """Whether a split's pairs are drawn from the faces that a list or shards give it."""
        is_open = self.pair_sets[split] is None and not self._pair_paths(split)
        return is_open and split in self._listed.splits

    @derived
    def _identities(self) -> dict[str, LabelledImages]:
        """Those for ``train``, and for ``val`` if some are held out."""
        found = self._found
        held_out = np.zeros(len(found.names), bool)
        has_val = self._pair_paths("val") or self._is_listed("val")
        if not has_val and (self.val_identities or self._keeper.trained_on.split):
            draw = partial(choose_held_out, found.labels, self.val_identities)
            held_out = self._keeper.hold_out(
                name_keys(found.names), draw if self.val_identities else held_out.copy
            )
        left_out = held_out | self._in_pair_lists()
        train = {"train": found.only(~left_out) if left_out.any() else found}
        return train | ({"val": found.only(held_out)} if held_out.any() else {})

    def _in_pair_lists(self) -> np.ndarray:
        """A mask over the people of whom a list of pairs names a training file."""
        found, scored = self._found, np.zeros(len(self._found.names), bool)
        if (
            self._keeper.keeps_format_1
            or self._keeper.purpose == "score"
            or found.images.names is None
        ):
            return scored
        # A .bin has no names, and a test folder may take long to open.
        val, test = (
            [path for path in self._pair_paths(split) if path.suffix.lower() != ".bin"]
            for split in ("val", "test")
        )
        sets = [*layout.open_pair_sets([p for p in test if p.is_file()], self.folder).values()]
        sets += self._pair_sets("val").values() if val else ()
        listed = [self._listed.splits[s].images for s in ("val", "test") if self._is_listed(s)]
        scored[found.labels[listed_twice(found.images, [s.images for s in sets] + listed)]] = True
        check_some_are_left(scored, "people", self.folder)
        return scored
