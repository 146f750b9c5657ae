"""How many cores this process may use. Schedulers often grant fewer than it can see."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """The least of its CPU affinity, its container's quota, and what SLURM or HTCondor has granted."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    names = ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "PYTHON_CPU_COUNT"]
    if "_CONDOR_JOB_AD" in os.environ:  # elsewhere this one is set to hold BLAS back, not chains
        names.append("OMP_NUM_THREADS")
    limits += [int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()]
    with suppress(OSError, ValueError):
        quota, period = map(int, CGROUP_QUOTA.read_text().split())
        limits.append(math.ceil(quota / period))
    return max(1, min(limits))
