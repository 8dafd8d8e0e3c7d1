"""The executor for more than one machine: a Dask scheduler, or Slurm through dask-jobqueue."""

import hashlib
import logging
import shutil
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, FilePath, PositiveInt

from adapters.link.address import is_loopback
from adapters.pic.queue.executors import Executor, ExecutorLost
from adapters.pic.queue.pool import WorkerPool
from adapters.pic.queue.result import RunResult
from adapters.pic.queue.task import Task
from surrogate.errors import InputError, import_extra

logger = logging.getLogger(__name__)

_POOL = WorkerPool()  # on a Dask worker; its processes end with that worker
_PRIVATE_HTTP = "127.0.0.1:0"  # Dask always serves plain HTTP, even with its dashboard off


class Tls(BaseModel):
    """PEM files: the cluster's certificate authority, and this client's certificate and key."""

    model_config = ConfigDict(extra="forbid")

    ca: FilePath
    cert: FilePath
    key: FilePath


class Slurm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    jobs: PositiveInt  # at most, at a time
    runs_per_job: PositiveInt = 1
    memory: str  # of a job
    walltime: str
    partition: str | None = None
    account: str | None = None
    directives: list[str] = []  # further #SBATCH lines
    prologue: list[str] = []  # lines of the job script, such as "module load ..."
    interface: str | None = None  # the network that the nodes share, such as "ib0"


def _run_on_worker(task_json: str) -> str:
    return _POOL.run(Task.model_validate_json(task_json)).model_dump_json()


class DaskExecutor(Executor):
    """One run on each thread of each Dask worker."""

    def __init__(self, client: Any, workers: int, cluster: Any = None) -> None:
        self.workers = workers
        self._client = client
        self._cluster = cluster
        self._distributed = import_extra("distributed", "cluster")
        self._unfinished: dict[Future[RunResult], Any] = {}

    @classmethod
    def connect(
        cls, scheduler: str, tls: Tls | None = None, workers: int | None = None
    ) -> "DaskExecutor":
        """Join a running scheduler. Without `workers`, use the threads that it has by then."""
        address = _checked_address(scheduler, tls)
        distributed = import_extra("distributed", "cluster")
        security = tls and distributed.Security(
            tls_ca_file=str(tls.ca),
            tls_client_cert=str(tls.cert),
            tls_client_key=str(tls.key),
            require_encryption=True,
        )
        try:
            client = distributed.Client(address, security=security, set_as_default=False)
        except OSError as error:
            raise InputError(
                f"No Dask scheduler accepted a connection at {address} ({error}). "
                "Check that it runs there, and that it has the same TLS settings."
            ) from error
        if not workers and not client.nthreads():
            logger.info("Waiting for a Dask worker to join %s", address)
            client.wait_for_workers(1)
        return cls(client, workers or sum(client.nthreads().values()))

    @classmethod
    def on_slurm(cls, slurm: Slurm, cores_per_run: int, folder: Path) -> "DaskExecutor":
        """Start a scheduler here, and Slurm jobs while there is work, under throwaway TLS keys."""
        if not shutil.which("sbatch"):
            raise InputError("[slurm] needs sbatch on the PATH. Start the queue on a login node.")
        jobqueue = import_extra("dask_jobqueue", "cluster")
        logs = folder.resolve() / "slurm"
        logs.mkdir(parents=True, exist_ok=True)
        cluster = jobqueue.SLURMCluster(
            job_name="loopctl",
            cores=slurm.runs_per_job,
            processes=1,
            job_cpu=slurm.runs_per_job * cores_per_run,
            memory=slurm.memory,
            walltime=slurm.walltime,
            queue=slurm.partition,
            account=slurm.account,
            job_extra_directives=slurm.directives,
            job_script_prologue=slurm.prologue,
            interface=slurm.interface,
            log_directory=str(logs),
            security=True,
            shared_temp_directory=str(logs),
            scheduler_options={"dashboard": False, "dashboard_address": _PRIVATE_HTTP},
            worker_extra_args=["--no-dashboard", "--dashboard-address", _PRIVATE_HTTP],
        )
        # Adapting replaces the jobs that reach their wall time, and ends those idle for a minute.
        cluster.adapt(maximum_jobs=slurm.jobs, target_duration="1ms", interval="1s", wait_count=60)
        client = import_extra("distributed", "cluster").Client(cluster, set_as_default=False)
        return cls(client, slurm.jobs * slurm.runs_per_job, cluster)

    def submit(self, task: Task) -> Future[RunResult]:
        future: Future[RunResult] = Future()
        if (stored := task.stored()) is not None:
            future.set_result(stored)
            return future
        if self._client.status != "running":
            future.set_exception(ExecutorLost("The connection to the Dask scheduler is lost"))
            return future
        # The run outlives this client; after a restart, the same key joins it where it is.
        key = f"pic-{hashlib.sha256(bytes(task.folder)).hexdigest()[:32]}"
        remote = self._client.submit(_run_on_worker, task.model_dump_json(), key=key)
        self._distributed.fire_and_forget(remote)
        self._unfinished[future] = remote
        remote.add_done_callback(lambda _: self._settle(task, future))
        return future

    def _settle(self, task: Task, future: Future[RunResult]) -> None:
        remote = self._unfinished.pop(future, None)
        if remote is None:
            return
        try:
            try:
                result = RunResult.model_validate_json(remote.result())
            except self._distributed.KilledWorker as error:
                result = task.failure("crashed", str(error), None, 0.0)
            # Kept on this side too, since the worker may have a disk of its own.
            future.set_result(task.keep(result))
        except Exception as error:
            future.set_exception(ExecutorLost(f"Dask could not run {task.name}: {error!r}"))

    def close(self) -> None:
        for future in list(self._unfinished):
            if self._unfinished.pop(future, None) is not None:
                future.cancel()
        self._client.close()
        if self._cluster is not None:
            self._cluster.close()


def _checked_address(scheduler: str, tls: Tls | None) -> str:
    """Whoever reaches a Dask scheduler can run code on it, so plain TCP stays on this computer."""
    address = scheduler if "://" in scheduler else f"{'tls' if tls else 'tcp'}://{scheduler}"
    parts = urlsplit(address)
    if tls and parts.scheme != "tls":
        raise InputError(f"With [tls], the scheduler's address starts with tls://, not {address}.")
    if not tls and not (parts.scheme == "tcp" and is_loopback(parts.hostname or "")):
        raise InputError(
            f"The Dask scheduler {address} needs TLS: only tcp:// on this computer goes without. "
            "Start it with TLS, and name ca, cert and key under [tls] in the queue file."
        )
    return address
