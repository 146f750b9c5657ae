"""Results as JSON."""

import json
import math
from typing import Any


def to_json(result: Any) -> str:
    return json.dumps(_plain(result), indent=1, allow_nan=False)


def _plain(item: Any) -> Any:
    """Named tuples become objects, and NaN and infinity become null."""
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if hasattr(item, "tolist"):
        item = item.tolist()
    if isinstance(item, dict):
        return {str(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
