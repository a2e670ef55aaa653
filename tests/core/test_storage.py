import errno
import os
import stat

import pytest

from ecgfed_core.storage import write_file


def test_a_new_name_is_synced_with_each_new_folder_above_it(tmp_path, monkeypatch):
    target, synced = tmp_path / "kit" / "runs" / "ledger.json", {}

    def sync(descriptor):
        if stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
            synced[status.st_ino] = os.listdir(descriptor)  # noqa: PTH208

    monkeypatch.setattr(os, "fsync", sync)
    write_file(target, b"spent")
    assert [synced[folder.stat().st_ino] for folder in target.parents[:2]] == [["ledger.json"], ["runs"]]
    assert "kit" in synced[tmp_path.stat().st_ino]


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path, monkeypatch):
    write_file(target := tmp_path / "out" / "model", b"old")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError) as failure:
        write_file(target, b"new")
    assert failure.value.filename == str(target)
    assert [path.read_bytes() for path in target.parent.iterdir()] == [b"old"]
