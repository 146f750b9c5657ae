"""200 seeded faults: no saved draw is lost or changed, and no damage goes unnoticed.

Run as a script, since it forks: each fault befalls a copy of one warm process. A kill comes at a random line of its
phase, on a random visit to that line. Afterwards the same calls must end with the undisturbed chains.
"""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import pytest
from numba.core import caching
from test_runs import contents

import mach3py
from mach3py import UserError, caches
from mach3py.chains.segments import Segments
from mach3py.compiled import Entry
from mach3py.files import PACKAGE
from mach3py.fitting.run_folder import RunFolder
from mach3py.model import model
from mach3py.samplers.sampler import Sampler

FAULTS = {
    "kill: warm-up": 15, "kill: checkpoint": 25, "kill: merge": 25, "kill: lengthening": 15,
    "kill: events' cache": 15, "kill: code cache": 5,
    "full disk: checkpoint": 10, "full disk: merge": 15, "full disk: lengthening": 5, "full disk: events' cache": 7,
    "full disk: code cache": 3,
    "damage: segment": 25, "damage: chain.h5": 20, "damage: events' cache": 10, "damage: code cache": 5,
}  # fmt: skip
PHASES = {
    "warm-up": (Sampler, "warm"),
    "checkpoint": (Segments, "_write"),
    "merge": (RunFolder, "finish"),
    "lengthening": (RunFolder, "reopen"),
    "events' cache": (model, "cached"),
    "code cache": (Entry, "_load_or_compile"),
}
WATCHED = str(PACKAGE), shutil.__file__, caching.__file__
CONFIG = """
parameters: {flux: {gaussian: {mean: 1, sigma: 0.1}}, scale: {gaussian: {mean: 0, sigma: 0.02}}}
samples:
  near: {events: events.npz, weight: 1, bins: {variable: x, edges: [0, 0.5, 1]}, oscillation: none, data: [45, 52]}
systematics: [{norm: flux}, {shift: scale, variable: x, by: scale * x}]
sampler: {chains: 2, cores: 1, seed: 1, warmup: 3, checkpoint_seconds: 1e-9}  # every step is saved
"""
SHORT, LONG = 2, 3
STOPPED = 2


def double(x):
    return 2 * x


def forked(function):
    """The exit code of a copy of this process that runs `function`; `STOPPED` if it ends as a command would with 2."""
    if not (child := os.fork()):
        code = 1
        try:
            signal.alarm(120)
            function()
            code = 0
        except (OSError, UserError):
            code = STOPPED
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@contextmanager
def watching(phase, visit):
    """Calls `visit` with the place of each line that runs in a phase."""
    owner, name = PHASES[phase]
    original = getattr(owner, name)

    def trace(frame, event, _):
        if frame.f_code.co_filename.startswith(WATCHED):
            if event != "call":
                visit((frame.f_code.co_filename, frame.f_lineno or 0))
            return trace

    def traced(*arguments):
        sys.settrace(trace)
        try:
            return original(*arguments)
        finally:
            sys.settrace(None)

    with patch.object(owner, name, traced):
        yield


def damage(file, rng):
    content = bytearray(before := file.read_bytes())
    while content == before:
        at, how = rng.randrange(len(content)), rng.choice(["bit", "bit", "block", "cut"])
        if how == "bit":
            content[at] ^= 1 << rng.randrange(8)
        else:
            content[at : at + 512 if how == "block" else None] = bytes(len(content[at : at + 512]) * (how == "block"))
    file.write_bytes(content)


class Soak:
    def __init__(self, folder):
        self.rng, self.run, self.cache = random.Random(1), folder / "run", folder / "cache"
        np.savez(folder / "events.npz", x=np.linspace(0, 1, 100))
        (config := folder / "fit.yaml").write_text(CONFIG)
        self.config, self.model, self.visits = config, mach3py.load(config), {}
        self.fit()
        self.expected, self.prediction = contents(self.run), self.model.predict({"scale": 0.1})
        self.columns = [self.expected[f"posterior/{name}"] for name in ("flux", "scale")]
        os.environ["MACH3PY_CACHE"] = str(self.cache)  # only now, with our kernels loaded
        caches.cache_folder.cache_clear()

        self.starts = {"merge": folder / "drawn", "lengthening": folder / "short"}  # the others begin with nothing
        self.begin(None)
        with suppress(KeyboardInterrupt), patch.object(RunFolder, "finish", side_effect=KeyboardInterrupt):
            self.fit()
        self.run.rename(self.starts["merge"])
        mach3py.fit(self.model, self.starts["lengthening"], draws=SHORT, progress=id)

    def begin(self, phase):
        for folder in self.run, self.cache:
            shutil.rmtree(folder, ignore_errors=True)
        if phase in self.starts:
            shutil.copytree(self.starts[phase], self.run)

    def fit(self):
        mach3py.fit(self.model, self.run, draws=LONG, progress=id)

    def work(self, phase):
        """Does what leads through a phase, and checks the result."""
        if phase == "code cache":
            assert Entry(double, "f8(f8)")(2.0) == 4
        elif phase == "events' cache":
            np.testing.assert_equal(mach3py.load(self.config).predict({"scale": 0.1}), self.prediction)
        else:
            self.fit()
            np.testing.assert_equal(contents(self.run), self.expected)
            assert sorted(path.name for path in self.run.iterdir()) == [".lock", "chain.h5"]

    def saved(self):
        """How many draws each chain has on disk, read with h5py alone. They must be the undisturbed ones."""
        if not (self.run / "segments").exists():
            found = contents(self.run)["posterior/flux"] if (self.run / "chain.h5").exists() else np.empty((2, 0))
            np.testing.assert_equal(found, self.columns[0][:, : found.shape[1]])
            return [found.shape[1]] * 2
        lengths = [0, 0]
        for path in sorted(self.run.glob("segments/chain*/[0-9]*.h5")):
            with h5py.File(path) as file:
                chain, draws = int(path.parent.name[-1]), file["draws"][:2]
            before, lengths[chain] = lengths[chain], lengths[chain] + draws.shape[1]
            np.testing.assert_equal(draws, [column[chain, before : lengths[chain]] for column in self.columns])
        return lengths

    def strike(self, kind, phase):
        """Kills the work, or lets no file grow beyond some size from then on. True if that stopped it."""
        if phase not in self.visits:
            self.begin(phase)
            self.work(phase)  # fills the caches in memory, whose lines no later visit reaches
            self.begin(phase)
            self.visits[phase] = visits = Counter()
            with watching(phase, lambda place: visits.update([place])):
                self.work(phase)
        place = self.rng.choice(sorted(self.visits[phase]))
        left, room = self.rng.randint(1, self.visits[phase][place]), int(2 ** self.rng.uniform(4, 15))
        append, (hear, tell) = Segments.append, os.pipe()

        def visit(here):
            nonlocal left
            if here == place and not (left := left - 1):
                os.write(tell, b"!")
                if kind == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        def told(segments, chain, draws, state):
            append(segments, chain, draws, state)
            os.write(tell, str(chain).encode() * draws.shape[1] * (segments.folder.name == "segments"))

        self.begin(phase)
        before = self.saved()
        with watching(phase, visit), patch.object(Segments, "append", told):
            code = forked(partial(self.work, phase))
        os.close(tell)
        with os.fdopen(hear) as pipe:
            heard = pipe.read()
        allowed = [-signal.SIGKILL] if kind == "kill" else [0] if "cache" in phase else [0, STOPPED]
        assert code in allowed and "!" in heard, (code, place)
        assert all(now >= before[i] + heard.count(str(i)) for i, now in enumerate(self.saved())), place
        self.work(phase)
        return code != 0

    def damage_cache(self, phase):
        self.begin(phase)
        self.work(phase)
        pattern = "prepared/[!.]*" if phase == "events' cache" else "compiled/*/code/*/*.nb?"
        damage(file := self.rng.choice(sorted(self.cache.glob(pattern))), self.rng)
        damaged = file.read_bytes()
        assert forked(partial(self.work, phase)) == 0 and file.read_bytes() != damaged
        return True

    def damage_segment(self):
        """It is named; and what the message advises, or a header put back, gives the same chains."""
        self.begin("merge")
        file = self.rng.choice(sorted(self.run.glob("segments/**/*.h5")))
        damage(file, self.rng)
        for use in self.fit, partial(mach3py.open_chain, self.run):
            with pytest.raises(UserError, match=f"{file.name} is damaged"):
                use()
        if file.name.startswith("header"):
            shutil.copy(self.starts["merge"] / "segments" / file.name, file)
        else:
            for later in (path for path in sorted(file.parent.glob("*.h5")) if path >= file):
                later.unlink()
        self.work("merge")
        return True

    def damage_chain_file(self):
        """It is refused, unless only bytes that are never read were hit. Lengthening reads all the rest."""
        self.begin("lengthening")
        damage(self.run / "chain.h5", self.rng)
        code = forked(partial(self.work, "lengthening"))
        assert code in (0, STOPPED)
        return code == STOPPED

    def inflict(self, fault):
        kind, what = fault.split(": ")
        if kind != "damage":
            return self.strike(kind, what)
        if what in PHASES:
            return self.damage_cache(what)
        return self.damage_segment() if what == "segment" else self.damage_chain_file()


@pytest.mark.slow
def test_two_hundred_faults(tmp_path):
    alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # no thread survives a fork
    done = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True, env=alone, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    felt = json.loads(done.stdout)
    assert sum(map(len, felt.values())) == 200
    assert all(any(felt[fault]) for fault in FAULTS if not (fault.startswith("full") and fault.endswith("cache")))


if __name__ == "__main__":
    soak = Soak(Path(sys.argv[1]))
    print(json.dumps({fault: [soak.inflict(fault) for _ in range(count)] for fault, count in FAULTS.items()}))
