import pytest

import mach3py

READER = """
import mach3py, numpy as np

{mark}
def read(path, scale):
    with open({log!r}, "a") as log:
        log.write("x")
    return {{"x": scale * np.loadtxt(path)}}
"""


@pytest.mark.parametrize(("mark", "runs"), [("", [1, 2, 3, 4]), ("@mach3py.self_contained", [1, 1, 2, 3])])
def test_a_self_contained_reader_runs_only_after_a_change(tmp_path, mark, runs):
    log, events = tmp_path / "log", tmp_path / "events.txt"
    (tmp_path / "reader.py").write_text(READER.format(mark=mark, log=str(log)))
    found = []
    for text, scale in ("0.5 0.7", 1), ("0.5 0.7", 1), ("0.5 1.7", 1), ("0.5 1.7", 2):
        events.write_text(text)
        sample = {"weight": 1, "oscillation": "none", "data": [1, 1], "bins": {"variable": "x", "edges": [0, 1, 2]}}
        sample["events"] = {"file": events, "reader": f"{tmp_path}/reader.py:read", "options": {"scale": scale}}
        model = mach3py.load({"parameters": {"a": {"value": 1}}, "samples": {"all": sample}})
        found.append((model.predict()["all"].tolist(), len(log.read_text())))
    assert found == list(zip([[2, 0], [2, 0], [1, 1], [0, 1]], runs, strict=True))
