"""Runs benchmarks beside their peers, and rewrites their tables in docs/performance.md.

Run it with nothing else on the machine. A peer that is not given is stood in for by a recorded figure, marked so.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
TABLE = re.compile(r"^(\[//\]: # \((\w+)\.py\)\n\n)(?:\|.*\n)*", re.MULTILINE)  # a comment names each table's script
HEADER = ["", "mach3py", "beside it", "ratio", "target"]
PEERS = {
    "mach3": "the MCMCTutorial program of MaCh3Tutorial v2.4.1",
    "nufast": "prints the nanoseconds that NuFast-LBL takes for nine channels, with one Newton step",
    "nufast-earth": "given 4 or 12 shells, prints NuFast-Earth's nanoseconds a point on a 100 × 100 up-going grid",
    "pisa": "prints the milliseconds of PISA's three-year DeepCore likelihood, with all parameters changed",
    "nested": "a Python that has dynesty, nautilus-sampler and mach3py",
}


def table_of(script: str, environment: dict[str, str]) -> str:
    """A script may give a header of its own, as a first row with no title. Empty columns are left out."""
    with tempfile.NamedTemporaryFile("r") as file:
        line = [sys.executable, Path(__file__).with_name(f"{script}.py")]
        subprocess.run(line, check=True, env=environment | {"MACH3PY_BENCHMARK_ROWS": file.name})
        rows = [json.loads(text) for text in file]
    header, *rows = [HEADER, *rows] if rows[0][0] else rows
    used = [k for k in range(len(header)) if any(row[k] for row in rows)]
    lines = [" | ".join(row[k] for k in used) for row in (header, ["---"] * len(header), *rows)]
    return "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    scripts = [match[2] for match in TABLE.finditer(PAGE.read_text())]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", metavar="NAME", help=f"by default all: {', '.join(scripts)}")
    for name, text in PEERS.items():
        parser.add_argument(f"--{name}", metavar="PROGRAM", type=lambda path: str(Path(path).absolute()), help=text)
    parser.add_argument("--no-write", action="store_true", help="only print")
    options = vars(parser.parse_args())
    chosen, writing = options.pop("scripts") or scripts, not options.pop("no_write")
    peers = {f"MACH3PY_PEER_{name.upper()}": program for name, program in options.items() if program}
    for script in chosen:
        table = table_of(script, {**os.environ, **peers})
        if writing:
            PAGE.write_text(TABLE.sub(lambda m: m[1] + table if m[2] == script else m[0], PAGE.read_text()))  # noqa: B023
