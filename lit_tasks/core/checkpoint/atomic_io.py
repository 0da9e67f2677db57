"""Writing checkpoints whole or not at all."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_tasks.core.io.files import atomic_write


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the target and renames, so a kill or a full disk leaves the old file."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        with atomic_write(Path(path)) as file:
            torch.save(checkpoint, file)
