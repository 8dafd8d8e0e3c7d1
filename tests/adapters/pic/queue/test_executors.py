"""One contract for every executor, with real processes."""

import os
import shutil
import sys
from concurrent.futures import CancelledError

import psutil
import pytest

from adapters.pic.queue.cluster import DaskExecutor, Slurm, Tls
from adapters.pic.queue.executors import LocalExecutor
from surrogate.errors import InputError
from tests.adapters.pic.queue import toy

distributed = pytest.importorskip("distributed")
PRIVATE = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def dask_cluster(**options):
    return distributed.LocalCluster(
        scheduler_kwargs={"dashboard": False},
        **{"n_workers": 1, "threads_per_worker": 2, **PRIVATE, **options},
    )


@pytest.fixture(scope="module")
def cluster():
    with dask_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module", params=["local", "dask"])
def executor(request):
    if request.param == "local":
        made = LocalExecutor(2)
    else:
        made = DaskExecutor.connect(request.getfixturevalue("cluster").scheduler_address)
    with made:
        yield made


def test_a_repeated_task_returns_its_file(executor, tmp_path):
    task = toy.task(tmp_path, x=1.1)
    first = executor.submit(task).result()
    assert first.outcomes == {"y": 1.1 * 1.1, "twice_seed": 14}
    assert first.cost_s > 0
    assert executor.submit(task).result() == first
    assert len(toy.starts(tmp_path)) == 1


def test_a_changed_deck_does_not_meet_the_old_result(tmp_path):
    task = toy.task(tmp_path, x=1)
    deck = {"input.deck": task.backend.decks["input.deck"] + "cells = 2\n"}
    changed = task.model_copy(update={"backend": task.backend.model_copy(update={"decks": deck})})
    assert changed.folder != task.folder
    assert toy.task(tmp_path, x=1, code="timeout_s = 9").folder == task.folder


@pytest.mark.parametrize(
    ("mode", "code", "fault", "told"),
    [
        (toy.CRASH, "", "crashed", "Segmentation fault in the pusher"),
        (toy.HANG, "stall_s = 1.5", "hung", "step 1 of the toy code"),
        (toy.NAN, "", "nan", "step 1 of the toy code"),
        (toy.SILENT, "", "unreadable", "out.csv"),
    ],
)
def test_a_bad_run_is_recorded_with_its_log_and_the_next_goes_on(
    executor, tmp_path, mode, code, fault, told
):
    result = executor.submit(toy.task(tmp_path, 1, mode, code)).result()
    assert result.fault == fault
    assert told in result.message
    assert executor.submit(toy.task(tmp_path, 2)).result().outcomes["y"] == 4
    assert all(map(toy.has_ended, toy.starts(tmp_path)))


def test_a_run_past_its_time_limit_is_stopped(executor, tmp_path):
    result = executor.submit(toy.task(tmp_path, 1, toy.HANG, "timeout_s = 1")).result()
    assert result.fault == "hung"
    assert result.cost_s >= 1
    toy.wait_until(lambda: all(map(toy.has_ended, toy.starts(tmp_path))))


def test_a_run_whose_worker_is_killed_is_run_again(executor, tmp_path):
    future = executor.submit(toy.task(tmp_path, 3, toy.WAIT))
    toy.wait_until(lambda: toy.starts(tmp_path))
    program = psutil.Process(toy.starts(tmp_path)[0])
    # The program's parent is our worker process, and on Dask its parent is the Dask worker.
    program.parents()[isinstance(executor, DaskExecutor)].kill()
    toy.wait_until(lambda: len(toy.starts(tmp_path)) == 2 and toy.has_ended(program.pid))
    (tmp_path / "go").touch()
    assert future.result().outcomes["y"] == 9


def test_closing_ends_local_runs_without_calling_them_failures(tmp_path):
    task = toy.task(tmp_path, 3, toy.WAIT)
    with LocalExecutor(1) as executor:
        future = executor.submit(task)
        toy.wait_until(lambda: toy.starts(tmp_path))
    with pytest.raises(CancelledError):
        future.result()
    toy.wait_until(lambda: toy.has_ended(toy.starts(tmp_path)[0]))
    assert task.stored() is None


def test_a_finished_program_is_not_run_again_when_only_its_reading_was_cut_short(
    executor, tmp_path
):
    task = toy.task(tmp_path, 4)
    task.backend.run(task.inputs, task.seed, task.attempt_folder())
    assert executor.submit(task).result().outcomes["y"] == 16
    assert len(toy.starts(tmp_path)) == 1


def test_a_restarted_queue_joins_the_run_that_dask_still_has(cluster, tmp_path):
    task = toy.task(tmp_path, 3, toy.WAIT)
    with DaskExecutor.connect(cluster.scheduler_address) as before:
        assert before.workers == 2
        before.submit(task)
        toy.wait_until(lambda: toy.starts(tmp_path))
    with DaskExecutor.connect(cluster.scheduler_address) as after:
        future = after.submit(task)
        (tmp_path / "go").touch()
        assert future.result().outcomes["y"] == 9
    assert len(toy.starts(tmp_path)) == 1


def test_dask_runs_under_tls(tmp_path):
    security = distributed.Security.temporary()
    (tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    tls = Tls(ca=tmp_path / "cert.pem", cert=tmp_path / "cert.pem", key=tmp_path / "key.pem")
    with dask_cluster(security=security, protocol="tls://", processes=False) as cluster:
        with pytest.raises(InputError, match="needs TLS"):
            DaskExecutor.connect(cluster.scheduler_address)
        with DaskExecutor.connect(cluster.scheduler_address, tls) as executor:
            assert executor.submit(toy.task(tmp_path, 2)).result().outcomes["y"] == 4


@pytest.mark.parametrize("address", ["tcp://node.invalid:8786", "node.invalid:8786"])
def test_plain_tcp_beyond_loopback_is_refused_before_connecting(address, monkeypatch):
    monkeypatch.setattr(distributed, "Client", lambda *_, **__: pytest.fail("it connected"))
    with pytest.raises(InputError, match="needs TLS"):
        DaskExecutor.connect(address)


@pytest.mark.skipif(not shutil.which("bash") or sys.platform != "linux", reason="needs Linux")
def test_slurm_jobs_start_on_demand_and_join_under_tls(tmp_path, monkeypatch):
    """sbatch and scancel are stand-ins that run and end the real job script on this computer."""
    pytest.importorskip("dask_jobqueue")
    scripts = {
        "sbatch": f'cp "$1" {tmp_path}/job.sh\n'
        f"setsid bash {tmp_path}/job.sh >{tmp_path}/job.log 2>&1 &\necho Submitted batch job $!",
        "scancel": 'kill -- "-$1" 2>/dev/null; true',
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    slurm = Slurm(
        jobs=1, runs_per_job=2, memory="2GB", walltime="00:10:00", partition="short", interface="lo"
    )
    with DaskExecutor.on_slurm(slurm, cores_per_run=4, folder=tmp_path) as executor:
        assert executor.submit(toy.task(tmp_path, 2)).result().outcomes["y"] == 4
    script = (tmp_path / "job.sh").read_text()
    for expected in ("-p short", "--cpus-per-task=8", "tls://127.0.0.1", "--nthreads 2"):
        assert expected in script
