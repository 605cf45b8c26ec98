"""How the workers of one host keep off each other's shares of its GPUs. No test here needs a GPU."""

import os
import random
import stat
import subprocess
import sys

import pytest

from fleet.executor.gpu_locks import GpuLocks
from fleet.executor.gpus import Gpus, GpuUser
from fleet.util import gpu_devices


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_GPU_LOCKS", str(tmp_path / "locks"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "locks"


def worker(listed, *wishes):
    devices = gpu_devices.parse("--gpus", listed)
    gpus = Gpus(devices, GpuLocks(devices))
    users = [GpuUser(gpus, f"user {number}", size) for number, (size, _, _) in enumerate(wishes)]
    for user, (_, least, most) in zip(users, wishes, strict=True):
        user.ask(least, most)
    return gpus, *users


def test_fractions_of_different_sizes_add_up():
    (_, half), (_, quarter) = worker("0", (0.5, 1, 8)), worker("0", (0.25, 1, 8))
    grant = half.take()
    assert [bool(quarter.take()) for _ in range(3)] == [True, True, False]
    assert (half.take(), half.shortage) == (None, "")
    half.release(grant)
    assert [bool(quarter.take()) for _ in range(3)] == [True, True, False]
    assert half.take() is None and f"as process {os.getpid()} of this host uses GPU 0" in half.shortage


def test_a_device_is_known_by_its_uuid_however_a_container_numbers_it(tmp_path):
    def takes(listed, *uuids):
        lines = "".join(f"echo 'GPU {index}: A (UUID: {uuid})'\n" for index, uuid in enumerate(uuids))
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{lines}")
        (tmp_path / "nvidia-smi").chmod(0o700)
        return bool(worker(listed, (1, 1, 1))[1].take())

    assert takes("1", "GPU-aaaa", "GPU-bbbb")
    assert not takes("0", "GPU-bbbb")
    assert not takes("GPU-BB", "GPU-aaaa", "GPU-bbbb")
    assert takes("1", "GPU-bbbb", "GPU-cccc")


def test_with_no_driver_an_index_counts_only_under_one_host_name(monkeypatch):
    assert [bool(worker("0", (1, 1, 1))[1].take()) for _ in range(2)] == [True, False]
    monkeypatch.setattr("socket.gethostname", lambda: "another-container")
    assert worker("0", (1, 1, 1))[1].take()


def test_of_two_workers_that_choose_a_device_at_once_only_one_gets_it(monkeypatch):
    (gpus, slow), (_, quick) = worker("0,1", (1, 1, 1)), worker("0,1", (1, 1, 1))
    lock, woken = gpus.locks.lock, []
    slow.on_change = lambda: woken.append(True)
    with monkeypatch.context() as patch:
        patch.setattr(gpus.locks, "lock", lambda *arguments: (quick.take(), lock(*arguments))[1])
        assert (slow.take(), quick.in_use, woken) == (None, [("0",)], [True])
    assert slow.take().placement == ("1",)


def test_the_loser_of_a_race_drives_out_no_running_process():
    gpus, waiting, running = worker("0,1", (1, 1, 1), (1, 1, 1))
    assert running.take().placement == ("1",)
    other, _ = worker("0,1", (1, 1, 1))
    other.locks.lock(("0", "1"), 1)
    gpus.look_at_host()
    assert (waiting.placements, running.placements) == ([], [("1",)])


def test_a_share_stays_taken_until_the_last_process_that_inherited_it_is_gone(folder):
    (_, old), (_, new) = worker("0", (1, 1, 1)), worker("0", (1, 1, 1))
    [descriptor] = old.take().descriptors
    with subprocess.Popen([sys.executable, "-c", "open(0).read()"], stdin=subprocess.PIPE, pass_fds=[descriptor]):
        os.close(descriptor)
        assert new.take() is None
    assert [new.take().lock.path] == list(folder.iterdir())


def test_other_users_can_read_the_locks_and_add_their_own(folder):
    mask = os.umask(0o077)
    try:
        grant = worker("0", (1, 1, 1))[1].take()
    finally:
        os.umask(mask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, grant.lock.path)] == [0o1777, 0o644]


def test_the_folder_may_hold_other_files_or_be_removed(folder):
    _, user = worker("0", (0.5, 1, 2))
    folder.rmdir()
    assert user.take()
    (folder / "notes").touch()
    assert user.take() and (folder / "notes").exists()


def test_no_device_is_ever_given_out_twice_on_a_host():
    for seed in range(10):
        chance, grants = random.Random(seed), []
        sizes = [chance.sample([0.25, 1 / 3, 0.5, 0.7, 1, 2], 2) for _ in range(3)]
        workers = [worker("0,1,2", *[(size, 1, 8) for size in each]) for each in sizes]
        for _ in range(80):
            gpus, *users = chance.choice(workers)
            if chance.random() < 0.7 and (grant := (user := chance.choice(users)).take()):
                grants.append((user, grant))
            elif grants and chance.random() < 0.5:
                user, grant = grants.pop(chance.randrange(len(grants)))
                user.release(grant)
            for name in "012":
                assert sum(min(user.size, 1) for user, grant in grants if name in grant.placement) < 1.000001
        for user, grant in grants:
            user.release(grant)
        for gpus, *users in workers:
            gpus.look_at_host()
            assert all(user.placements and not user.shortage for user in users)
