"""What both MaCh3's configs and its chains need to be read by."""

from collections.abc import Mapping
from typing import Any

# MaCh3 hands oscillation parameters to its engines by position.
ROLES = "sin2_theta12", "sin2_theta23", "sin2_theta13", "dm2_21", "dm2_32", "delta_cp"


def flag(entry: Mapping[str, Any], key: str) -> bool:
    """As yaml-cpp reads a boolean; false if the key is missing."""
    return str(entry.get(key)).lower() in ("true", "yes", "y", "on", "1")
