"""What the command prints: our log, short errors, and no warning that a user cannot act on."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lit_tasks.core.errors import InputError, RunError, passed_through_users_code

# Lightning's advice that does not hold for our modules, and its own use of a deprecated API.
NEEDLESS_WARNINGS = (
    "LightningCLI's args parameter",
    ".*does not have many workers",
    ".*is smaller than the logging interval",
    ".*your dataloader is not resumable",
    "It is recommended to use `self.log.*sync_dist=True",
    "Total length of .* across ranks is zero",
    "Detected call of `lr_scheduler.step",
    "The ``compute`` method of metric",
    ".*LeafSpec",
    "Glyph .* missing from font",
    "Image size .* exceeds limit",
)

LOST_PEER = re.compile("Connection (closed|reset) by peer")


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The streams are looked up each time, since the progress bar swaps them while it is up.
        if rank_zero_only.rank == 0 and not getattr(record, "on_bar", False):  # type: ignore[attr-defined]
            stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
            print(record.getMessage(), file=stream, flush=True)


@contextmanager
def command_output() -> Iterator[None]:
    """Print the log, and turn the errors that are written for users into an exit."""
    ours, printer = logging.getLogger("lit_tasks"), _Printer()
    ours.setLevel(logging.INFO)
    ours.addHandler(printer)
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for pattern in NEEDLESS_WARNINGS:
                warnings.filterwarnings("ignore", pattern)
            yield
    except Exception as error:
        message = _message_for_users(error)
        if message is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        raise SystemExit(1) from error
    finally:
        ours.removeHandler(printer)


def _message_for_users(error: Exception) -> str | None:
    if isinstance(error, InputError | RunError | MisconfigurationException):
        # A DataLoader puts its worker's traceback before the message.
        return str(error).rpartition("InputError: ")[2].strip()
    if isinstance(error, RuntimeError) and LOST_PEER.search(str(error)):
        return "Another process of this run has stopped. Its own message says why."
    if isinstance(error, OSError) and error.filename and not passed_through_users_code(error):
        return f"{error.filename}: {error.strerror}."
    return None
