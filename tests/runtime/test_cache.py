import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from nncli.runtime.cache import DiskCache


def test_an_entry_comes_back(tmp_path):
    DiskCache(tmp_path / "new").put(b"key", b"content")
    assert DiskCache(tmp_path / "new").get(b"key") == b"content"
    assert DiskCache(tmp_path / "new").get(b"other") is None


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b"X" + b[1:]])
def test_a_damaged_entry_is_a_miss_and_can_be_replaced(tmp_path, damage):
    cache = DiskCache(tmp_path)
    cache.put(b"key", b"content")
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get(b"key") is None
    cache.put(b"key", b"content")
    assert cache.get(b"key") == b"content"


def test_the_least_recently_used_entries_go_and_other_files_stay(tmp_path):
    cache = DiskCache(tmp_path, capacity=250)
    (tmp_path / "notes.txt").write_text("x" * 1000)
    cache.put(b"used", bytes(100))
    cache.put(b"idle", bytes(100))
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    cache.get(b"used")
    cache.put(b"new", bytes(100))
    assert [cache.get(key) is None for key in (b"used", b"idle", b"new")] == [False, True, False]
    assert (tmp_path / "notes.txt").exists()


def test_concurrent_writers_never_mix_their_entries(tmp_path):
    def write_and_read(number):
        cache = DiskCache(tmp_path)
        cache.put(b"key", bytes([number]) * 100_000)
        return len(set(cache.get(b"key")))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, range(32))) == {1}
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_that_cannot_be_written_only_means_no_cache(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file" / "cache")
    cache.put(b"key", b"content")
    assert cache.get(b"key") is None


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_eviction_passes_a_dangling_link_and_removes_abandoned_partial_files(tmp_path):
    (tmp_path / "dangling.nncache").symlink_to("nowhere")
    abandoned, in_progress = tmp_path / ".nncli-1.partial", tmp_path / ".nncli-2.partial"
    abandoned.touch()
    in_progress.touch()
    os.utime(abandoned, (0, 0))
    cache = DiskCache(tmp_path, capacity=150)
    cache.put(b"old", bytes(100))
    for path in tmp_path.glob("*.nncache"):
        os.utime(path, (1, 1), follow_symlinks=False)
    cache.put(b"new", bytes(100))
    assert (cache.get(b"old"), cache.get(b"new")) == (None, bytes(100))
    assert list(tmp_path.glob("*.partial")) == [in_progress]


def test_many_small_entries_stay_near_the_capacity(tmp_path):
    cache = DiskCache(tmp_path, capacity=64_000)
    for number in range(300):
        cache.put(str(number).encode(), bytes(400))
    assert 60_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 65_100
