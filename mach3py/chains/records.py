"""Writes nested dicts of arrays and plain values to HDF5 groups, and reads them back. Nothing in one is code."""

import json
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from mach3py.hdf5_files import member

Record = dict[str, Any]
_PLAIN = "json"


def write_record(group: h5py.Group, record: Mapping[str, Any]) -> None:
    """Arrays become datasets, dicts that hold arrays become groups, and all else goes into one JSON text."""
    plain = {}
    for key, value in record.items():
        if isinstance(value, np.ndarray):
            group.create_dataset(key, data=value, fletcher32=bool(value.size))
        elif _holds_arrays(value):
            write_record(group.create_group(key), value)
        else:
            plain[key] = value
    text = json.dumps(plain, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))
    group.create_dataset(_PLAIN, data=np.frombuffer(text.encode(), np.uint8), fletcher32=True)


def read_record(group: h5py.Group) -> Record:
    record = json.loads(member(group, _PLAIN)[()].tobytes())
    for key in group:
        if key != _PLAIN:
            item = member(group, key)
            record[key] = read_record(item) if isinstance(item, h5py.Group) else item[()]
    return record


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(v, np.ndarray) or _holds_arrays(v) for v in value.values())
