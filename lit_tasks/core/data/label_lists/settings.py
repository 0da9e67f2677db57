"""What a DataModule's user may say of its lists."""

from collections.abc import Collection
from typing import NamedTuple

from lit_tasks.core.data.split_keeper import SplitKeeper

Column = str | int
"""A column's head, or its number from 1."""


class ListSettings(NamedTuple):
    """The DataModules document those that they take as arguments.

    Attributes:
        label_heads: What the task's users call their labels, in lower case and without spaces.
        classes: Those that are known, and so are no sign of an empty cell.
        missing_ok: Whether a listed image may have been removed.
        format_1: Whether only the lists count that checkpoint format 1 read.
        beside_pairs: Whether the data may also have lists of verification pairs.
    """

    label_heads: Collection[str]
    labels: str | dict[str, str] | None = None
    image_folder: str | None = None
    image_column: Column | None = None
    label_column: Column | list[Column] | None = None
    split_column: Column | None = None
    multilabel: bool | None = None
    tag_separator: str | None = None
    classes: Collection[str] = ()
    missing_ok: bool = False
    format_1: bool = False
    beside_pairs: bool = False

    @property
    def shard_key(self) -> str | None:
        """The label's key in the ``.json`` members of tar shards."""
        return None if self.label_column is None else str(self.label_column)

    def following(self, keeper: SplitKeeper) -> "ListSettings":
        """With what the weights that the data is for have settled."""
        names, preprocessing, _ = keeper.trained_on
        settled = keeper.purpose != "fine_tune" and self.multilabel is None
        return self._replace(
            multilabel=preprocessing.get("multilabel") if settled else self.multilabel,
            classes=set(names or ()),
            missing_ok=keeper.may_miss_files,
            format_1=keeper.keeps_format_1,
        )
