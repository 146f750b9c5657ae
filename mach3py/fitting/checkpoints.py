"""A sampler's state as a record for a segment, and back."""

import math
import platform
from dataclasses import replace
from functools import cache

import numba
import numpy as np
from llvmlite import binding

from mach3py import __version__
from mach3py.chains.records import Record
from mach3py.errors import UserError
from mach3py.samplers.state import Geometry, State
from mach3py.samplers.target import Target


@cache
def environment() -> dict[str, str]:
    """What the last bits of a chain depend on."""
    versions = {"mach3py": __version__, "numba": numba.__version__, "numpy": np.__version__}
    return {"cpu": f"{platform.machine()} {binding.get_host_cpu_name()}", **versions}


def to_record(state: State, with_geometry: bool) -> Record:
    record = {key: value for key, value in vars(state).items() if key != "geometry"}
    if with_geometry:
        rows, columns = np.triu_indices(len(state.x))
        record["geometry"] = vars(state.geometry) | {"factors": state.geometry.factors[:, rows, columns]}
    return record


def read_state_record(record: Record) -> State:
    fields = {key: record[key] for key in State.__dataclass_fields__}
    n, triangles = len(fields["x"]), fields["geometry"]["factors"]
    factors = np.zeros((len(triangles), n, n), np.float32)
    factors[:, *np.triu_indices(n)] = triangles
    fields["geometry"] = Geometry(**fields["geometry"] | {"factors": factors})
    return State(**fields)


def from_record(record: Record, target: Target) -> State:
    """The state, checked against the target: a plug-in may have changed in ways that no hash shows."""
    state = read_state_record(record)
    now = target.log_density(state.x)
    if not math.isclose(now, state.log_density, rel_tol=1e-7, abs_tol=1e-5):
        raise UserError(
            f"the model has changed since this run began: its log posterior was {state.log_density:.6f} and is now "
            f"{now:.6f}; restore what its plug-ins read, or choose another folder"
        )
    return replace(state, log_density=now)
