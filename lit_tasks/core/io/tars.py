"""The members of a tar file, found many times faster than by ``tarfile``, which parses all."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from lit_tasks.core.errors import InputError

BLOCK = 512
EMPTY = bytes(BLOCK)
# Two empty blocks end an archive, which is then padded to a multiple of twenty.
MAX_EMPTY_BLOCKS = 21
MAX_NAME_BYTES = 2**16
FILE_KINDS, LINK_KINDS, GNU_LONG_NAME, PAX_FIELDS = b"0\x007", b"12", ord("L"), ord("x")
PAX_PATH = re.compile(rb"(?:^|\n)\d+ path=(.*)\n")
COMPRESSORS = {
    b"\x1f\x8b": "gunzip",
    b"BZh": "bunzip2",
    b"\xfd7zXZ": "unxz",
    b"(\xb5/\xfd": "unzstd",
}


def member_size(header: bytes) -> int:
    """The bytes that follow a header, or -1 if it is none."""
    digits = header[124:136].strip(b" \0")
    return (
        int(b"0" + digits, 8)
        if header[257:262] == b"ustar" and not digits.strip(b"01234567")
        else -1
    )


def members(file: BinaryIO, path: Path) -> Iterator[tuple[bytes, int, int]]:
    """Each file's name, the offset of its header and its size, with ``file`` at its content."""
    offset, empty, long_name, end = 0, 0, b"", os.fstat(file.fileno()).st_size
    while offset < end:
        file.seek(offset)
        header = file.read(BLOCK)
        # Shards that were joined end to end go on after their empty blocks.
        if header == EMPTY and empty < MAX_EMPTY_BLOCKS:
            offset, empty = offset + BLOCK, empty + 1
            continue
        size = member_size(header)
        if size < 0 or offset + BLOCK + size > end:
            raise _unreadable(path, offset, header)
        kind = header[156]
        if kind == GNU_LONG_NAME:
            long_name = file.read(min(size, MAX_NAME_BYTES)).rstrip(b"\0")
        elif kind == PAX_FIELDS:
            named = PAX_PATH.search(file.read(min(size, MAX_NAME_BYTES)))
            long_name = named[1] if named else b""
        else:
            name, long_name = long_name or _name(header), b""
            if kind in FILE_KINDS:
                yield name, offset, size
            elif kind in LINK_KINDS:
                raise InputError(
                    f"In {path}, {os.fsdecode(name)} is a link, not a file. "
                    "Pack it again with tar --dereference --hard-dereference."
                )
        offset, empty = offset + BLOCK + size + -size % BLOCK, 0
    if not empty:
        raise _unreadable(path, end, b"")


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    # GNU's headers, which have a space after "ustar", keep other things in the folder's place.
    if header[345] and not header[262]:
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _unreadable(path: Path, offset: int, header: bytes) -> InputError:
    for magic, program in COMPRESSORS.items():
        if offset == 0 and header.startswith(magic):
            return InputError(
                f"{path} is compressed, so it cannot be read out of order. Turn shards into "
                f".tar files with {program}; if it is an archive of folders, unpack it."
            )
    problem = f"is cut short or damaged at byte {offset:,}" if offset else "is no whole tar file"
    return InputError(f"{path} {problem}. Download or copy it again.")
