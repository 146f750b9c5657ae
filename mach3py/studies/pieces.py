"""Keeps the pieces of a long study in a folder, so that it can be resumed or shared among jobs.

Each piece is a file that is renamed into place and names the study that it belongs to. Nothing is locked: a piece
comes out the same whoever computes it, so processes may share a folder, or their folders may be copied together.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mach3py.errors import UserError, listing
from mach3py.files import digest, reading, replacing
from mach3py.packing import Array
from mach3py.results.outputs import write_file
from mach3py.results.plain import to_json
from mach3py.studies.threads import Task, Threads, Tool

MODE_SEARCH_VERSION = 2  # pieces of different searches may hold different modes, and must not be mixed
Piece = dict[str, Array]
Part = tuple[int, int]  # the k-th of n, from 1


class Pieces:
    """`settings` are all that decides what a piece holds. Without a folder nothing is kept."""

    def __init__(self, folder: str | Path | None, part: Part | None, study: str, settings: Mapping[str, Any]) -> None:
        self._folder, self._part, self._study = None if folder is None else Path(folder), part, study
        if part and not 1 <= part[0] <= part[1]:
            raise UserError(f"there is no part {part[0]}/{part[1]}; write K/N, with K from 1 to N")
        if part and not self._folder:
            raise UserError("a part is saved for later, so it needs an output folder; give one")
        text = to_json({"study": study, "mode_search": MODE_SEARCH_VERSION, **settings})
        self._key = digest(text)
        if self._folder:
            self._claim(self._folder, text)

    @property
    def is_part(self) -> bool:
        return self._part is not None

    def gather(
        self, threads: Threads, stage: str, work: Callable[[Tool, Task], Piece], tasks: Mapping[str, Task],
        make: Callable[[], Tool],
    ) -> list[Piece]:  # fmt: skip
        """The pieces of this part, or all of them: those that are there, and the rest newly made. Tasks have names."""
        names = list(tasks)[self._part[0] - 1 :: self._part[1]] if self._part else list(tasks)
        found = {name: self._read(name) for name in names}
        missing = [name for name in names if not found[name]]
        made = threads.map(stage, lambda tool, name: self._write(name, work(tool, tasks[name])), missing, make)
        return list((found | dict(zip(missing, made, strict=True))).values())

    def finish(self, result: Any) -> None:
        if self._folder:
            write_file(self._folder / f"{self._study}.json", to_json(result) + "\n", force=True)

    def _claim(self, folder: Path, text: str) -> None:
        header = folder / "pieces" / "study.json"
        if folder.is_file():
            raise UserError(f"{folder} is a file; a study needs a folder")
        others = list(folder.glob(f"{self._study}*.*"))  # listed first: another job's header precedes its results
        if not header.exists():
            if others:
                raise UserError(f"{others[0]} was not made by this study; choose another folder")
            write_file(header, text, force=True)
        with reading(header):
            old, new = dict(json.loads(header.read_text())), json.loads(text)
        if changed := [key for key in old | new if old.get(key) != new.get(key)]:
            what = "study" if "study" in changed else listing(changed)
            raise UserError(
                f"{folder} holds a study that differs in its {what}; restore that, or choose another folder"
            )

    def _read(self, name: str) -> Piece:
        """Empty if it is missing or damaged."""
        if not self._folder:
            return {}
        path = self._folder / "pieces" / f"{name}.npz"
        try:
            with path.open("rb") as file:
                piece = dict(np.load(file, allow_pickle=False))
            key = piece.pop("key")
        except (OSError, ValueError, EOFError, KeyError, TypeError, BadZipFile):
            return {}
        if key != self._key:
            raise UserError(f"{path} belongs to another study; remove it")
        return piece

    def _write(self, name: str, piece: Piece) -> Piece:
        if self._folder:
            with replacing(self._folder / "pieces" / f"{name}.npz") as temporary, temporary.open("wb") as file:
                arrays: dict[str, Any] = piece | {"key": np.array(self._key)}
                np.savez(file, **arrays)
        return piece
