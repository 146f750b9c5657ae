"""The file of one cache entry: arrays as they lie in memory, an outline of what holds them, and a hash of it all.

The outline is a pickle that can name only arrays and this package's plain records, and no plug-in.
"""

import io
import mmap
import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mach3py.config.expressions import Node
from mach3py.files import lock, replacing
from mach3py.formulas.layout import Layout

ALIGNMENT = 64
HASH_BYTES = 16
LEAST_MAPPED = 1 << 22  # bytes; each mapping costs a file descriptor


def _node(op: str, args: tuple[Node, ...], value: Any) -> Node:
    return Node(op, *args, value=value)


_MAKERS = {
    _node, Layout, slice, range, np.dtype, np.ndarray,
    *(item.__reduce_ex__(5)[0] for item in (np.zeros(1), np.zeros(4)[::2], np.float64(0))),
}  # fmt: skip


class _Pickler(pickle.Pickler):
    given: dict[int, int]

    def persistent_id(self, item: Any) -> int | None:
        return self.given.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        """A node is built anew, since its hash differs from process to process."""
        return (_node, (item.op, item.args, item.value)) if isinstance(item, Node) else NotImplemented


class _Unpickler(pickle.Unpickler):
    given: Sequence[Any]

    def persistent_load(self, index: int) -> Any:
        return self.given[index]

    def find_class(self, module: str, name: str) -> Any:
        found = vars(sys.modules[module]).get(name) if module in sys.modules else None
        ours = isinstance(found, type) and found.__module__.startswith("mach3py.")
        if any(found is maker for maker in _MAKERS) or (ours and (is_dataclass(found) or hasattr(found, "_fields"))):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} has no place in the cache")


def _rebuilt(outline: Any, buffers: Sequence[Any], given: Sequence[Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(outline), buffers=buffers)
    unpickler.given = given
    return unpickler.load()


def write_entry(path: Path, value: Any, given: Sequence[Any]) -> None:
    """Arrays go to disk without a copy. Objects in `given` are left out, and the reader supplies its own."""
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(outline := io.BytesIO(), 5, buffer_callback=buffers.append)
    pickler.given = {id(item): i for i, item in enumerate(given)}
    pickler.dump(value)
    _rebuilt(outline.getvalue(), buffers, given)  # what could not be read is not written
    parts = [*(buffer.raw() for buffer in buffers), outline.getbuffer()]
    sizes = np.array([len(parts), *(part.nbytes for part in parts)], np.int64)
    state = xxhash.xxh3_128()
    with replacing(path) as temporary, temporary.open("wb") as file:
        lock(file)
        for part in (sizes.data, *parts):
            for piece in part, bytes(-part.nbytes % ALIGNMENT):
                state.update(piece)
                file.write(piece)
        file.write(state.digest())


def read_entry(path: Path, given: Sequence[Any], just_written: bool = False) -> Any:
    """None if it is missing or damaged. Large arrays are views of the file, private only where they are written to."""
    with suppress(OSError, ValueError, pickle.PickleError), path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) < LEAST_MAPPED:
            content = np.fromfile(file, np.uint8)
        else:
            lock(file, shared=True)  # the mapping holds it, which marks the entry as in use
            content = np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY), np.uint8)
        body, checksum = content[:-HASH_BYTES], content[-HASH_BYTES:].tobytes()
        if just_written or xxhash.xxh3_128_digest(body.data) == checksum:
            end = 8 * (1 + int(body[:8].view(np.int64)[0]))
            parts = []
            for length in body[8:end].view(np.int64).tolist():
                start = end + -end % ALIGNMENT
                parts.append(body[start : (end := start + length)])
            os.utime(file.fileno())
            return _rebuilt(parts[-1], parts[:-1], given)
    return None
