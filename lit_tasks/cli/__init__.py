"""The ``lit-tasks`` command: arguments in, text out."""

from lit_tasks.cli.dispatch import main

__all__ = ["main"]
