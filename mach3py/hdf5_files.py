"""Keeps what is read from an HDF5 file inside that file."""

from typing import Any

import h5py


def member(group: h5py.Group, path: str) -> Any:
    """`group[path]`, unless its contents lie in another file. Use it inside `reading`, which names the file.

    Those would escape the hash of the file that was named, and a virtual dataset reads as zeros if they are missing.
    """
    item = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        if not (outside := isinstance(item.get(name, getlink=True), h5py.ExternalLink)):
            item = item[name]
            is_borrowed = isinstance(item, h5py.Dataset) and (item.is_virtual or item.external)
            outside = bool(is_borrowed) or item.id.fileno != group.id.fileno
        if outside:
            raise ValueError(f"'{path}' is kept in another file; name that one, or copy the data in")
    return item
