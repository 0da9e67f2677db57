"""``python -m tests.face.tiny_shards`` is the command, with every head counted as a large one."""

from lit_tasks.cli import main
from lit_tasks.core.checkpoint import table_io
from lit_tasks.face.partial_fc import sharded_state

# Pieces of two rows, so that a rank reads several and a part of one.
LIMITS = ((sharded_state, "LARGE_NUMBERS", 0), (table_io, "PIECE_NUMBERS", 128))

if __name__ == "__main__":
    for limit in LIMITS:
        setattr(*limit)
    main()
