"""What the command adds round a stock Trainer: config, run folder, resuming and hardware."""

from lit_tasks.runs.parser import ShortHelpParser

__all__ = ["ShortHelpParser"]
