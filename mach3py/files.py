"""Where files live, how they are identified, and how they are written safely."""

import errno
import fcntl
import hashlib
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from mach3py.caches import section
from mach3py.errors import UserError

PACKAGE = Path(__file__).parent
LEAST_REMEMBERED = 1 << 23  # bytes; smaller files are hashed every time
SETTLING_SECONDS = 10  # a change within one tick of a file system's clock would leave the same times

_recorded_inputs: list[set[Path]] = []  # one set while a command runs


def shipped(name: str) -> Path:
    """A file of `configs/` or `samples/`: inside the package in a wheel, beside it in a checkout."""
    return PACKAGE / name if (PACKAGE / name).exists() else PACKAGE.parent / name


def digest(*parts: Any) -> str:
    """A 128-bit hash of texts and contiguous buffers."""
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(xxhash.xxh3_128_digest(part.encode() if isinstance(part, str) else part))
    return state.hexdigest()


def file_digest(path: Path, afresh: bool = False) -> str:
    """The 128-bit hash of a file's contents.

    That of a large file is remembered with its size and times. These include its ctime, which every write moves and
    no program can set back. `afresh` reads the file in any case, to find damage on the disk.
    """
    with reading(path), path.open("rb") as file:
        status = os.fstat(file.fileno())
        if afresh or status.st_size < LEAST_REMEMBERED or time.time() - status.st_ctime < SETTLING_SECONDS:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
        name = digest(os.fsencode(path.resolve()))
        stamp = repr((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        with suppress(OSError, ValueError), section("hashes") as folder:
            value, seal = (folder / name).read_text().split()
            if seal == digest(stamp, value):
                return value
        value = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
        with suppress(OSError), section("hashes") as folder:
            (folder / name).write_text(f"{value} {digest(stamp, value)}")
        return value


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever a library raises on a missing or unreadable file as one message."""
    if not path.is_file():
        raise UserError(f"no such file: {path}; check the path (in a config, paths are relative to the config)")
    for paths in _recorded_inputs:
        paths.add(path.absolute())
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(f"cannot read {path}: {' '.join(str(error).split())}") from error


@contextmanager
def recording_inputs() -> Iterator[None]:
    """Inside this, every file that has been opened by `reading` counts as an input for `check_not_input`."""
    _recorded_inputs.append(set())
    try:
        yield
    finally:
        _recorded_inputs.pop()


def check_not_input(output: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise `UserError` if `output` is one of `inputs` or a recorded input, under any name or link."""
    if output.exists() and any(
        path.exists() and output.samefile(path) for path in set(inputs).union(*_recorded_inputs)
    ):
        raise UserError(f"{output} is an input of this command, and is never replaced; choose another output")


def get_stamp(file: Path | int) -> tuple[int, int, int]:
    """Return what changes when a file, given by path or descriptor, is rewritten or replaced."""
    status = os.fstat(file) if isinstance(file, int) else file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, and rename it to `path` once it is whole on disk. On failure `path` is untouched."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        sync(temporary)
        temporary.replace(path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def lock(file: BinaryIO, shared: bool = False, wait: bool = True) -> bool:
    """Lock a file until it is closed or its process dies. False if it is taken and `wait` is false.

    Some cluster file systems have no locks. There callers go on without one, so they must stay safe, if wasteful.
    """
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    return True


@contextmanager
def locked(path: Path, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """`lock` on a file, which is made if need be."""
    with path.open("a+b") as file:
        yield lock(file, shared, wait)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def find_file(folder: str | Path, pattern: str, source: str) -> Path:
    """For readers: the file whose name matches `pattern`, in a folder or below it. `source` says where to get it."""
    for depth in range(4):
        if found := sorted(Path(folder).glob("*/" * depth + pattern)):
            return found[0]
    raise UserError(f"there is no {pattern} in {folder}; download it from {source}, and name the folder that holds it")
