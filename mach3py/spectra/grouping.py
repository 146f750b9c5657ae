"""Finds equal rows in columns."""

from collections.abc import Sequence

import numpy as np

from mach3py.packing import Array


def distinct(columns: Sequence[Array]) -> tuple[Array, Array]:
    """A row of each distinct kind, and every row's kind. Kinds are numbered in sorted order."""
    values, kind = _numbered(_key(columns))
    example = np.empty(len(values), np.int64)
    example[kind] = np.arange(len(kind))
    return example, kind


def count_distinct(columns: Sequence[Array]) -> int:
    key = np.sort(_key(columns))
    return int(np.count_nonzero(key[1:] != key[:-1])) + bool(len(key))


def _numbered(column: Array) -> tuple[Array, Array]:
    return np.unique(column, return_inverse=True)


def _key(columns: Sequence[Array]) -> Array:
    """One integer per row, equal for equal rows."""
    key, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        if column.dtype.kind not in "iub":
            column = _numbered(column)[1]
        digits = column.astype(np.int64) - int(column.min(initial=0))
        base = int(digits.max(initial=0)) + 1
        if size * base >= 2**62:
            key, size = _numbered(key)[1], len(key)
        key, size = key * base + digits, size * base
    return key
