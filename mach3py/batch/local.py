"""Jobs as processes of this machine, started in turn by one that outlives `submit`."""

import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from mach3py.batch.plan import AGAIN, MERGE, PREPARE, Plan, part_name, write_text
from mach3py.batch.scheduler import Queued, Scheduler, job_script, script
from mach3py.batch.work import Work, work_of
from mach3py.errors import UserError
from mach3py.files import lock, locked
from mach3py.fitting.cores import usable_cores

DRIVE = "drive"


class Local(Scheduler):
    """The driver and its jobs hold a lock between them, so the queue is empty exactly when all have gone."""

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        self._lock, self._record = self.plan.folder / ".driver.lock", self.plan.folder / "queue.json"
        self._jobs, self._guard = dict[str, Queued](), threading.Lock()

    def scripts(self) -> dict[str, str]:
        start = script("# Runs the jobs that are left.", f'exec bash "$(dirname -- "$0")/home.sh" {DRIVE}')
        return {"home.sh": job_script(self.plan, at_home=True), "submit.sh": start}

    def submit(self) -> None:
        self._record.unlink(missing_ok=True)
        with self._lock.open("a+b") as held, self.plan.log(DRIVE).open("ab") as log:
            lock(held)
            self.plan.receipt.touch()
            line = "bash", "-c", "bash submit.sh <&0 &"  # the driver is then nobody's child
            subprocess.run(line, cwd=self.plan.folder, stdin=held, stdout=log, stderr=log, start_new_session=True)

    def queue(self) -> dict[str, Queued]:
        with locked(self._lock, shared=True, wait=False) as free:
            if free:
                return {}
        jobs = json.loads(self._record.read_text())["jobs"] if self._record.exists() else None
        if jobs is None:
            return dict.fromkeys((name for name in self.plan.names if not self.work.done(name)), Queued("queued"))
        return {MERGE: Queued("waiting")} | {name: Queued(*job) for name, job in jobs.items()}

    def cancel(self) -> None:
        if self.queue() and self._record.exists():
            record = json.loads(self._record.read_text())
            if record["host"] != socket.gethostname():
                raise UserError(f"the jobs run on {record['host']}; cancel them there")
            with suppress(ProcessLookupError):
                os.killpg(record["group"], signal.SIGTERM)

    def drive(self) -> None:
        at_once = self.plan.batch.at_once or max(1, usable_cores() // self.plan.batch.cores)
        self._note(dict.fromkeys(map(part_name, self.work.parts_left()), Queued("waiting")))
        if not self.work.done(PREPARE) and self._run(PREPARE):
            return
        code = AGAIN
        while code == AGAIN and (plan := Plan.read(self.plan.run)):
            names = [part_name(part) for part in work_of(plan).parts_left()]
            self._note(dict.fromkeys(names, Queued("queued")))
            with ThreadPoolExecutor(at_once) as pool:
                list(pool.map(self._run_part, names))
            code = self._run(MERGE)

    def _run_part(self, name: str) -> None:
        while self._run(name) == AGAIN:
            pass

    def _run(self, name: str) -> int:
        with self.plan.log(name).open("a") as log:
            with subprocess.Popen(["bash", "job.sh", name], cwd=self.plan.folder, stdout=log, stderr=log) as process:
                self._note({name: Queued("running", str(process.pid))})
            if process.returncode < 0:
                print(f"killed by signal {-process.returncode}", file=log)
        self._note({name: Queued("queued") if process.returncode == AGAIN else None})
        return process.returncode

    def _note(self, changes: Mapping[str, Queued | None]) -> None:
        with self._guard:
            self._jobs = {name: job for name, job in {**self._jobs, **changes}.items() if job}
            record = {"host": socket.gethostname(), "group": os.getpgrp(), "jobs": self._jobs}
            write_text(self._record, json.dumps(record))
