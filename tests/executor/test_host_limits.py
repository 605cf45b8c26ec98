"""A host that is short of threads, descriptors or CPU slows a worker down, and costs no job."""

import os
import platform
import subprocess
import sys

import psutil
import pytest

import fleet
from fleet.util.host import cpu_count
from tests.support.projects import is_running
from tests.support.servers import until

# Each thread takes a gigabyte of address space, and the child may have only so much.
FEW_THREADS = """
    import psutil, resource
    from concurrent.futures import ThreadPoolExecutor

    class Pooled(ThreadPoolExecutor):
        slots = 12

    main = app.profile("main", budget=12, executor=EXECUTOR)

    @main.on_child_start
    def limit():
        threading.stack_size(2**30)
        most = psutil.Process().memory_info().vms + int((THREADS + 0.8) * 2**30)
        resource.setrlimit(resource.RLIMIT_AS, (most, most))

    @main.task(max_crashes=1)
    def job(n):
        note("ran", n)
        fleet.current_job().progress(1, 2)
        hold()
        return n
"""


def few_threads(project, executor, threads):
    executor = "Pooled(12)" if executor == "custom" else repr(executor)
    return project.load(FEW_THREADS.replace("EXECUTOR", executor).replace("THREADS", str(threads)))


@pytest.mark.parametrize("executor", ["thread", "async", "custom"])
def test_jobs_that_get_no_thread_wait_in_the_queue(project, executor):
    tasks = few_threads(project, executor, 4)
    jobs = tasks.job.submit_many([(n,) for n in range(24)])
    worker = project.worker()
    until(lambda: "cannot start another thread" in worker.log)
    until(lambda: tasks.app.metrics()["main"].in_flight <= 4)
    project.release()
    assert [(job.result(30), job.info().attempts) for job in jobs] == [(n, 1) for n in range(24)]
    assert sorted(note.details[0] for note in project.notes("ran")) == list(range(24))


@pytest.mark.parametrize("executor", ["thread", "async"])
def test_a_child_that_can_have_no_thread_counts_as_one_that_cannot_start(project, executor):
    tasks = few_threads(project, executor, 0)
    job = tasks.job.submit(0)
    worker = project.worker("--burst")
    assert worker.wait(60) == 1
    assert "thread" in worker.log.partition("could not start")[2]
    assert (job.status(), job.info().attempts) == ("queued", 0)


def test_progress_needs_no_thread(project):
    tasks = few_threads(project, "process", 0)
    project.release()
    job = tasks.job.submit(7)
    project.burst()
    assert (job.result(0), job.info().progress) == (7, (1, 2))


TWO_PROFILES = """
    big, small = app.profile("big", budget=4), app.profile("small", budget=1)
    big.on_child_stop(lambda: note("stopped"))
    quick = small.task(lambda: "done", name="quick")

    @big.task
    def held():
        note("started")
        hold()
"""


def test_idle_children_retire_but_for_one(project):
    tasks = project.load(TWO_PROFILES)
    tasks.held.submit_many([()] * 3)
    with fleet.Worker(tasks.app, max_idle_per_child=0.5) as worker:
        worker.start("big", slots=3)
        children = [note.pid for note in project.noted("started", 3)]
        project.release()
        project.noted("stopped", 2)
        until(lambda: sum(map(is_running, children)) == 1)
        tasks.held.call()
        assert project.notes("started")[-1].pid in children


def test_idle_children_give_their_descriptors_to_another_profile(project):
    tasks = project.load(TWO_PROFILES)
    jobs = tasks.held.submit_many([()] * 4)
    worker = project.worker("--slots", 4)
    project.noted("started", 4)
    project.release()
    assert [job.wait(30).state for job in jobs] == ["succeeded"] * 4
    supervisor = psutil.Process(worker.pid)
    supervisor.rlimit(psutil.RLIMIT_NOFILE, (supervisor.num_fds() + 3,) * 2)
    assert tasks.quick.submit().result(30) == "done"


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        # A container without a cgroup namespace sees its host's path, and its own group at the root.
        ("3:cpu,cpuacct:/docker/a1\n0::/", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        (None, {}, 64),
    ],
)
def test_the_cpu_count_follows_a_cgroups_quota(tmp_path, monkeypatch, membership, files, cpus):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert cpu_count(tmp_path) == cpus


FRESH_PAGES = """
import resource
from fleet.util.host import reuse_large_buffers

reuse_large_buffers()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    copies = [b"x" * 10_000_000 for _ in range(4)]
    del copies
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_the_copies_of_a_large_payload_reuse_the_memory_of_the_job_before():
    assert int(subprocess.check_output([sys.executable, "-c", FRESH_PAGES])) < 500
