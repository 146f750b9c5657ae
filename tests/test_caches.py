"""The caches, when many processes share them."""

import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xxhash

from mach3py import caches, files
from mach3py.model import cache, entries


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(caches, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def large():
    return {"events": np.arange(1e6), "strided": np.arange(9)[::2], "none": np.empty((0, 3)), "part": slice(1, 2)}


def test_one_of_many_prepares_and_all_map_the_same_file(folder):
    made = []

    def make():
        time.sleep(0.2)
        made.append(1)
        return large()

    with ThreadPoolExecutor(20) as pool:
        found = list(pool.map(lambda _: cache.cached("key", make, None), range(20)))
    (entry,) = (folder / "prepared").iterdir()
    assert len(made) == 1
    if Path("/proc/self/maps").exists():
        assert Path("/proc/self/maps").read_text().count(str(entry)) == 20
    found[0]["events"][0] = 5
    for arrays in found[1], cache.cached("key", None, None):
        np.testing.assert_equal(arrays, large())


@pytest.mark.parametrize("damage", [lambda b: b[:-5], lambda b: b[:999] + b"?" + b[1000:], lambda b: b""])
def test_damage_is_noticed(folder, damage):
    cache.cached("key", large, None)
    (entry,) = (folder / "prepared").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    np.testing.assert_equal(cache.cached("key", large, None), large())
    np.testing.assert_equal(cache.cached("key", None, None), large())


def test_only_entries_that_are_not_in_use_are_forgotten(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1)
    in_use = cache.cached("first", large, None)
    for key in "second", "third":
        cache.cached(key, large, None)
        time.sleep(0.02)
    assert len(list((folder / "prepared").iterdir())) == 2
    np.testing.assert_equal(cache.cached("first", None, None), in_use)


def test_an_entry_cannot_name_a_function(tmp_path, monkeypatch):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(pickle.UnpicklingError):
        entries.write_entry(tmp_path / "entry", Planted(), [])
    with monkeypatch.context() as unchecked:
        unchecked.setattr(entries, "_rebuilt", lambda *_: None)
        entries.write_entry(tmp_path / "entry", Planted(), [])
    assert entries.read_entry(tmp_path / "entry", []) is None and not (tmp_path / "ran").exists()


def test_a_folder_that_others_can_write_is_not_read(folder):
    cache.cached("key", lambda: {"from": "anyone"}, None)
    (folder / "prepared").chmod(0o777)
    assert cache.cached("key", lambda: {"from": "us"}, None) == {"from": "us"}


def test_shared_and_unwritable_folders_give_way_to_our_own(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    own, shared, file = f"mach3py-{os.geteuid()}", tmp_path / "shared", tmp_path / "file"
    shared.mkdir()
    shared.chmod(0o777)
    file.touch()
    for chosen, expected in (tmp_path / "new", tmp_path / "new"), (shared, shared / own), (file / "x", tmp_path / own):
        monkeypatch.setenv("MACH3PY_CACHE", str(chosen))
        assert caches.cache_folder.__wrapped__() == expected and not expected.stat().st_mode & 0o077


def test_a_large_file_is_hashed_again_only_when_it_has_changed(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LEAST_REMEMBERED", 0)
    monkeypatch.setattr(files, "SETTLING_SECONDS", 0.03)
    for content in b"one", b"two":  # of one size, and with one modification time
        (path := tmp_path / "events").write_bytes(content)
        os.utime(path, (0, 0))
        time.sleep(0.05)
        assert files.file_digest(path) == xxhash.xxh3_128_hexdigest(content)
        with monkeypatch.context() as unread:
            unread.delattr("hashlib.file_digest")
            assert files.file_digest(path) == xxhash.xxh3_128_hexdigest(content)


KERNEL = """
from mach3py.compiled import entry
double = entry("f8(f8)")(lambda x: 2 * x)
assert double(2.0) == 4
print(len(double.dispatcher.stats.cache_misses))
"""


def test_code_is_compiled_once_for_each_cpu_and_again_if_damaged(tmp_path):
    (source := tmp_path / "install/kernel.py").parent.mkdir()
    source.write_text(KERNEL)

    def compilations(processes, **variables):
        options = {"env": os.environ | {"MACH3PY_CACHE": str(tmp_path / "cache")} | variables, "text": True}
        with ThreadPoolExecutor(processes) as pool:
            counts = pool.map(lambda _: subprocess.check_output([sys.executable, source], **options), range(processes))
        return sum(map(int, counts))

    assert compilations(3) == 1
    assert compilations(2, NUMBA_CPU_NAME="generic") == 1
    for code in tmp_path.glob("cache/**/*.nbc"):
        code.write_bytes(code.read_bytes()[:100])
    assert compilations(2) == 1
    assert list(source.parent.iterdir()) == [source]
