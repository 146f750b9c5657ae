"""Refuses a model whose dense matrices would not fit in memory, before any is allocated."""

import os
import resource
from contextlib import suppress
from pathlib import Path

from mach3py.errors import UserError

CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def get_memory_limit() -> float:
    """Return the least of the machine's memory, this process's address space limit and its container's, in bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space)
    with suppress(OSError, ValueError):
        limits.append(int(CGROUP_LIMIT.read_text()))
    return min(limits)


def check_matrix_memory(parameter_count: int, bin_count: int, matrix_count: float) -> None:
    """Raise `UserError` unless `matrix_count` square matrices of the parameters and their Jacobian fit in memory."""
    jacobian_copies = 3
    required = 8 * parameter_count * (matrix_count * parameter_count + jacobian_copies * (parameter_count + bin_count))
    limit = get_memory_limit()
    if required > limit:
        raise UserError(
            f"the dense matrices of {parameter_count} free parameters and {bin_count} bins need about "
            f"{required / 1e9:.1f} GB of memory, and the limit here is {limit / 1e9:.1f} GB; fix some parameters, "
            "reduce correlated ones with principal_components, or run with more memory"
        )
