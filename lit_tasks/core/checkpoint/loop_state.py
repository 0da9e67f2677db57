"""Mending Lightning's record of where a run stopped."""

from typing import Any


def fix_loop_progress(checkpoint: dict[str, Any]) -> None:
    """Mend Lightning's progress counters in the two cases where it would not resume in place."""
    loop = checkpoint.get("loops", {}).get("fit_loop")
    if not loop:
        return
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if batches["total"]["processed"] > batches["total"]["completed"]:
        # Saved at the end of a batch: the validation due after it would be skipped. Marked as
        # begun, it is run if one falls on this step.
        batches["total"]["completed"] += 1
        batches["current"]["completed"] += 1
        validation = loop["epoch_loop.val_loop.batch_progress"]
        validation["total"].update(ready=1, started=1, processed=0, completed=0)
        validation["current"].update(ready=0, started=0, processed=0, completed=0)
        validation["is_last_batch"] = False
    elif not batches["is_last_batch"] and batches["current"]["ready"]:
        # Saved after max_steps cut an epoch short: the rest of that epoch would be skipped.
        for counts in epochs.values():
            counts["processed"] = counts["completed"] = counts["started"] - 1
