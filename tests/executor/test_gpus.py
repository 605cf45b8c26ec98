"""Which devices a worker finds, and how it shares them out. No test here needs a GPU."""

import os
import random
from collections import Counter

import pytest

from fleet import ConfigError, Fleet
from fleet.executor.gpus import Gpus, GpuUser, size_of
from fleet.util import gpu_devices


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        (" 2, 01 ,", "2 1"),
        ("0,2,-1,1", "0 2"),
        ("1,10", "1 10"),
        ("GPU-8932f9,GPU-11", "GPU-8932f9 GPU-11"),
        ("MIG-GPU-89/1/1,MIG-GPU-89/1/10", "MIG-GPU-89/1/1 MIG-GPU-89/1/10"),
    ],
)
def test_the_variable_is_read_as_cuda_reads_it(monkeypatch, text, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", text)
    assert gpu_devices.visible().names == tuple(names.split())


@pytest.mark.parametrize(
    ("text", "why"),
    [("0,00", "twice"), ("GPU-89AB,GPU-89a", "twice"), ("0,GPU-89", "one kind"), ("all", "'all'"), ("0,-1", "'-1'")],
)
def test_a_list_that_is_wrong_or_may_repeat_a_device_is_refused(text, why):
    with pytest.raises(ConfigError, match=why):
        gpu_devices.parse("--gpus", text)


def test_with_no_variable_the_driver_lists_the_devices(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert str(gpu_devices.visible()).startswith("none, since CUDA_VISIBLE_DEVICES is not set and nvidia-smi failed")
    lines = [
        "GPU 0: A (UUID: GPU-a)",
        "GPU 1: A (UUID: GPU-b)",
        *(f"  MIG 1g Device {n}: (UUID: MIG-{n})" for n in "01"),
    ]
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
    os.chmod(tmp_path / "nvidia-smi", 0o700)
    assert gpu_devices.visible().names == ("GPU-a", "MIG-0", "MIG-1")
    with pytest.raises(ConfigError, match="only one MIG device"):
        Gpus(gpu_devices.visible()).check_size("big", 2)


def share(devices, *wishes):
    gpus = Gpus(gpu_devices.parse("--gpus", ",".join(map(str, range(devices)))))
    users = [GpuUser(gpus, f"user {number}", size) for number, (size, _, _) in enumerate(wishes)]
    for user, (_, least, most) in zip(users, wishes, strict=True):
        user.ask(least, most)
    return users


@pytest.mark.parametrize(
    ("devices", "wishes", "placed"),
    [
        (2, [(0.5, 1, 8)], ["0 1 0 1"]),
        (2, [(0.5, 2, 2)], ["0 1"]),
        (1, [(1 / 3, 1, 8)], ["0 0 0"]),
        (1, [(0.1, 1, 99)], ["0 " * 10]),
        (2, [(0.4, 1, 8)], ["0 1 0 1"]),
        (5, [(2, 1, 8)], ["01 23"]),
        (2, [(0.5, 1, 8), (1, 1, 8)], ["1 1", "0"]),
        (4, [(1, 1, 8), (1, 1, 8)], ["0 1", "2 3"]),
        (2, [(0.5, 2, 2), (1 / 3, 3, 3)], ["0 0", "1 1 1"]),
    ],
)
def test_devices_are_shared_evenly_and_fully(devices, wishes, placed):
    found = [["".join(each) for each in user.placements] for user in share(devices, *wishes)]
    assert found == [each.split() for each in placed]


def test_a_host_with_no_gpu_is_told_what_to_do():
    with pytest.raises(ConfigError, match="remove gpus= from the profile"):
        share(0, (1, 1, 1))


def test_what_does_not_fit_is_refused_and_changes_nothing():
    first, second = share(2, (1, 1, 8), (0.5, 1, 8))
    with pytest.raises(
        ConfigError, match=r"user 0 needs 1 x 1 and user 1 needs 3 x 0\.5, but the devices are 0,1, from"
    ):
        second.ask(3, 3)
    assert (first.placements, second.placements, second.least) == ([("0",)], [("1",), ("1",)], 1)


def test_no_device_is_ever_given_out_twice_and_every_placement_can_be_used():
    for seed in range(30):
        chance = random.Random(seed)
        users = share(5, *[(size, 1, 8) for size in chance.sample([0.1, 0.25, 1 / 3, 0.5, 0.7, 1, 2], 3)])
        grants = {user: [] for user in users}
        for _ in range(60):
            user, luck = chance.choice(users), chance.random()
            if luck < 0.6 and (grant := user.take()):
                grants[user].append(grant)
            elif luck < 0.8 and user.in_use:
                user.release(grants[user].pop(chance.randrange(len(grants[user]))))
            else:
                try:
                    user.ask(count := chance.randint(0, 6), count)
                except ConfigError:
                    assert count > user.least
            for name in "01234":
                assert sum(min(each.size, 1) for each in users for used in each.in_use if name in used) < 1.000001
        for user in users:
            for grant in grants[user]:
                if grant.placement in Counter(user.in_use) - Counter(user.placements):
                    user.release(grant)
        for user in users:
            while user.take():
                pass
            assert sorted(user.in_use) == sorted(user.placements)


@pytest.mark.parametrize(("children", "size", "together"), [(2, 0.25, 0.5), (10, 0.1, 1), (5, 0.4, 3), (2, 2, 4)])
def test_a_worker_needs_a_part_of_one_device_or_whole_ones(children, size, together):
    assert size_of(children, size) == together


def test_a_child_cannot_have_a_device_and_a_half():
    with pytest.raises(ConfigError, match="whole number"):
        Fleet("memory://").profile("main", budget=1, gpus=1.5)
