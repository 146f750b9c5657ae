"""Carries files to and from jobs that cannot see the run's folder.

A job gets `inputs`, a copy of the files that the config names, and `given`, its share of the run's folder. It works
in `run`, of which only the new files come back. They are moved into place once all have arrived.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mach3py.batch.plan import PREPARE, Plan, part_of
from mach3py.batch.work import Work
from mach3py.errors import UserError

FOLDER, INPUTS, GIVEN, MADE = "parcels", "inputs", "given", "run"


def paths_in(item: Any, key: str = "") -> Iterator[str]:
    """The texts in a dumped config that name a file, a folder, or a plug-in in a file."""
    if isinstance(item, Path) or (key in ("reader", "function") and isinstance(item, str) and item.startswith("/")):
        yield str(item)
    for inner, value in item.items() if isinstance(item, dict) else ():
        yield from paths_in(value, inner)
    for value in item if isinstance(item, list | tuple) else ():
        yield from paths_in(value)


def files_named(text: str) -> list[Path]:
    from mach3py.config.sample_spec import Source
    from mach3py.spectra.event_files import files_of

    module = text.rpartition(":")[0]
    return files_of(Source(file=(Path(module if module.endswith(".py") else text),)))


def gather_inputs(plan: Plan) -> None:
    """As links, which HTCondor follows, at their whole paths, so that files that lie side by side still do."""
    shutil.rmtree(folder := plan.folder / INPUTS, ignore_errors=True)
    folder.mkdir()
    for named in (path for text in plan.paths for path in files_named(text)):
        for file in _files_under(named) if named.is_dir() else [named]:
            if not file.is_relative_to(plan.run):
                _link(file, folder / file.relative_to("/"))


def send(work: Work, name: str) -> None:
    plan, part = work.plan, part_of(name)
    shutil.rmtree(parcel := plan.folder / FOLDER / name, ignore_errors=True)
    for file in [plan.folder / "plan.json", *([] if part is None else work.files(part))]:
        _link(file, parcel / GIVEN / file.relative_to(plan.run))


def receive(plan: Plan, name: str) -> None:
    made = plan.folder / FOLDER / name / MADE
    for file in sorted(_files_under(made), key=lambda file: (file.is_relative_to(made / plan.folder.name), file)):
        place = file.relative_to(made)
        if not file.name.startswith(".") and not (made.parent / GIVEN / place).exists():
            (plan.run / place).parent.mkdir(parents=True, exist_ok=True)
            file.replace(plan.run / place)  # in order, and marks of completion last, so that a kill leaves no gap
    shutil.rmtree(made.parent)


@contextmanager
def unpacked(sandbox: Path, name: str) -> Iterator[Plan]:
    """Inside a job: the plan, with its paths led into the sandbox."""
    run, prefix = sandbox / MADE, str(sandbox / INPUTS)
    given = {file: run / file.relative_to(sandbox / GIVEN) for file in _files_under(sandbox / GIVEN)}
    for file, place in given.items():
        _link(file, place)
    if not (plan := Plan.read(run)):
        raise UserError(f"HTCondor has brought no plan to {sandbox}; leave transfer_input_files to `submit`")
    paths = set(plan.paths)
    try:
        config, options = (
            _mapped(item, lambda text: prefix * (text in paths) + text) for item in (plan.config, plan.options)
        )
        yield replace(plan, config=config, options=options)
    finally:
        for place in given.values():
            place.unlink(missing_ok=True)
        if name == PREPARE and plan.task == "fit":
            _restore_paths(run, prefix)


def _restore_paths(run: Path, prefix: str) -> None:
    """The header names the inputs where the user has them."""
    from mach3py.fitting.run_folder import RunFolder

    if (segments := RunFolder(run).segments).exist():
        header, data = segments.header()
        shutil.rmtree(segments.folder)
        segments.create(_mapped(header, lambda text: text.removeprefix(prefix)), data)


def _mapped(item: Any, change: Callable[[str], str]) -> Any:
    if isinstance(item, dict):
        return {change(key): _mapped(value, change) for key, value in item.items()}
    if isinstance(item, list):
        return [_mapped(value, change) for value in item]
    return change(item) if isinstance(item, str) else item


def _files_under(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names]


def _link(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    place.symlink_to(file)
