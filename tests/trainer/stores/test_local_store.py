"""A volume that fails. Tests may run as root, so the kernel's refusals are put in place of its calls."""

import errno
import os
from pathlib import Path

import pytest

from finetune_api.reasons import JobError
from finetune_trainer.runtime.files import sync_to_disk, write_atomically
from finetune_trainer.stores.local import LocalStore

CHANGES = {
    "write": lambda store: store.write("folder/new", b""),
    "create": lambda store: store.create("folder/new", b""),
    "upload": lambda store: store.upload(store.root / "folder/old", "folder/new", print),
    "remove a file": lambda store: store.remove("folder/old"),
    "remove a folder": lambda store: store.remove("folder"),
    "write_atomically": lambda store: write_atomically(store.root / "new", ""),
    "sync_to_disk": lambda store: sync_to_disk(store.root / "folder/old"),
}


@pytest.fixture
def store(tmp_path):
    store = LocalStore(tmp_path)
    store.write("folder/old", b"old")
    return store


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("change", CHANGES)
def test_a_read_only_volume_is_named_with_the_cure(store, monkeypatch, change):
    with monkeypatch.context() as patch, pytest.raises(JobError) as caught:
        for owner, call in ((os, "unlink"), (os, "chmod"), (Path, "mkdir"), (Path, "open")):
            patch.setattr(owner, call, failing(errno.EROFS))
        CHANGES[change](store)
    assert caught.value.reason == "OutputNotWritable"
    assert caught.value.message.startswith(f"output.uri: {store.root}")
    assert "Read-only file system. The volume is read-only. Repair it" in caught.value.message


def test_a_folder_that_vanished_is_not_writable(tmp_path):
    with pytest.raises(JobError, match="is gone", check=lambda error: error.reason == "OutputNotWritable"):
        write_atomically(tmp_path / "gone/file", "")


@pytest.mark.parametrize("use", [CHANGES["write"], lambda store: store.read("folder/old")])
def test_a_stale_mount_is_worth_another_attempt(store, monkeypatch, use):
    with monkeypatch.context() as patch, pytest.raises(JobError, match="Stale") as caught:
        patch.setattr(Path, "open", failing(errno.ESTALE))
        use(store)
    assert caught.value.reason == "StoreUnavailable"


def test_a_full_disk_is_left_for_the_diagnosis(store, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(OSError, match="No space left"):
        store.write("folder/old", b"new")
    assert (store.entries("folder"), store.read("folder/old")) == (["old"], b"old")


@pytest.mark.parametrize("has_links", [True, False])
def test_create_keeps_the_first_content_and_leaves_no_draft(store, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    store.create("state/claim", b"first")
    store.create("state/claim", b"other")
    assert (store.entries("state"), store.read("state/claim")) == (["claim"], b"first")


def test_a_link_that_times_out_is_no_reason_to_write_without_it(store, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.ETIMEDOUT))
    with pytest.raises(JobError, match="does not answer"):
        store.create("state/claim", b"ours")
    assert store.entries("state") == []
