"""Writes results to files without replacing any by accident."""

import re
from collections.abc import Iterable
from pathlib import Path

from mach3py.errors import UserError
from mach3py.files import check_not_input, digest, replacing

HDF5_SIGNATURE = b"\x89HDF"
ROOT_SIGNATURE = b"root\x00"  # with the first byte of the version, which no text has


def claim(path: Path, force: bool, inputs: Iterable[Path] = (), is_release: bool = False) -> Path:
    """Check that a file may be written, and make its directory.

    Nothing replaces an input, or an HDF5 file. Only a release replaces a ROOT file. Either may be a chain or events.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder, and is never replaced; choose another output")
    if path.is_file():
        check_not_input(path, inputs)
        with path.open("rb") as file:
            start = file.read(len(ROOT_SIGNATURE))
        if start.startswith(HDF5_SIGNATURE) or (start == ROOT_SIGNATURE and not is_release):
            raise UserError(f"{path} may hold a chain or events, and is never replaced; choose another output")
    if path.exists() and not force:
        raise UserError(f"{path} exists; choose another output, or replace it with --force")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_file(path: Path, content: str | bytes, force: bool) -> Path:
    with replacing(claim(path, force)) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def file_stem(text: str) -> str:
    """A file's name for any text. Different texts get different names, even where case does not count."""
    stem = re.sub(r"[^a-z0-9_]+", "_", text.lower()).strip("_")[:60]
    return stem if stem == text else f"{stem}_{digest(text)[:6]}"
