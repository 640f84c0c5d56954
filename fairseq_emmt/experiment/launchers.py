"""Where cells run: in processes of this machine, or as Slurm jobs."""

import gc
import importlib
import multiprocessing
import os
import pickle
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_emmt.core.device import best_device, gpu_fault
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.worker import FAILED, Job
from fairseq_emmt.training import processes


@dataclass(frozen=True)
class Handle:
    """A started job. `poll` gives its exit status, or None while it lasts."""

    place: str
    poll: Callable[[], int | None]
    stop: Callable[[], Any]


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them, without those that torch cannot use."""
    import torch

    count = torch.cuda.device_count() if best_device().type == "cuda" else 0
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [named.split(",")[index] if named else str(index) for index in range(count) if not gpu_fault(index)]


class Local:
    """Each job gets the least busy GPU, if there is one, and one thread unless OMP_NUM_THREADS says otherwise."""

    interval = 0.05

    def __init__(self, cells: Sequence[Cell], jobs: int | None, plugins: bool) -> None:
        import torch

        self.gpus = visible_gpus()
        self.jobs = jobs or len(self.gpus) or 1
        self.threads = os.environ.get("OMP_NUM_THREADS") or "1"
        self._sharing = min(self.jobs, len(cells))
        self._started: list[tuple[Handle, list[str]]] = []
        for cell in cells:
            if cell.ranks > max(len(self.gpus), 1):
                raise InputError(f"{cell} asks for {cell.ranks} GPUs, and this machine shows {len(self.gpus)}")
        # A fork saves importing fairseq again. CUDA and pools of threads do not survive one, and a user's plugin,
        # which parsing has imported, must neither reach other systems nor be an older copy than the one on record.
        self._forks = sys.platform == "linux" and self.threads == "1" and not (plugins or torch.cuda.is_initialized())

    def start(self, job: Job) -> Handle:
        self._started = [(handle, gpus) for handle, gpus in self._started if handle.poll() is None]
        load = Counter(gpu for _, gpus in self._started for gpu in gpus)
        gpus = sorted(self.gpus, key=load.__getitem__)[: job.cell.ranks]
        job = replace(job, jobs=-(-self._sharing // max(len(self.gpus), 1)))
        handle = self._fork(job) if self._forks else self._spawn(job, gpus)
        self._started.append((handle, gpus))
        return handle

    def _fork(self, job: Job) -> Handle:
        _load_libraries()  # once, and not in every worker
        process = multiprocessing.get_context("fork").Process(target=_forked, args=(os.getpid(), job))
        process.start()

        def stop() -> None:
            process.kill()
            process.join()

        return Handle("the CPU", lambda: process.exitcode, stop)

    def _spawn(self, job: Job, gpus: list[str]) -> Handle:
        variables = {"PYTHONWARNINGS": "ignore::FutureWarning"}
        if gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        with tempfile.TemporaryFile() as request:
            pickle.dump(job, request)
            request.seek(0)
            process = processes.start(__name__, [], self.threads, variables, stdin=request)

        def stop() -> None:
            process.kill()
            process.wait()

        return Handle(f"GPU {','.join(gpus)}" if gpus else "the CPU", process.poll, stop)


def _load_libraries() -> None:
    """Out of the collector's sight: going over them costs a process a second, and makes a fork copy their pages."""
    gc.disable()
    for module in ("torch._dynamo", "fairseq_emmt.experiment.decoding"):
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _forked(parent: int, job: Job) -> None:
    import torch

    torch.set_num_threads(1)
    processes.end_with(parent)
    sys.exit(job())


class Slurm:
    """One job a cell, through submitit. `cluster` may name another of its executors, such as `local`."""

    interval = 1.0

    def __init__(self, cells: Sequence[Cell], jobs: int | None, settings: Mapping[str, Any], folder: Path) -> None:
        try:
            import submitit
        except ImportError:
            raise InputError("--slurm needs submitit; install it with `pip install submitit`") from None
        self.jobs = jobs or len(cells)
        settings = {"name": f"emmt-{folder.name}", "timeout_min": 720, **settings}
        cluster = settings.pop("cluster", "slurm")
        common = submitit.AutoExecutor._valid_parameters()
        # submitit wants Slurm's own settings under a prefix.
        named = {key if key in common else f"slurm_{key.removeprefix('slurm_')}": v for key, v in settings.items()}
        if settings.get("nodes", 1) != 1 or settings.get("tasks_per_node", 1) != 1:
            raise InputError("--slurm: a run is one task on one node; ask for its GPUs with gpus_per_node")
        if cluster == "debug":
            raise InputError("--slurm cluster=debug would run every cell in one process; use cluster=local")
        try:
            self._executor = submitit.AutoExecutor(folder / ".slurm", cluster, slurm_max_num_timeout=20)
            self._executor.update_parameters(**named)
        except (RuntimeError, NameError, ValueError, AssertionError) as error:
            raise InputError(f"--slurm: {' '.join(str(error).split())}") from None

    def start(self, job: Job) -> Handle:
        from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

        try:
            submitted = self._executor.submit(job)
        except (FailedJobError, FailedSubmissionError) as error:
            raise InputError(f"Slurm did not take {job.cell}: {error}") from None

        def poll() -> int | None:
            try:
                return submitted.result() if submitted.done() else None
            except UncompletedJobError:
                return FAILED

        return Handle(f"job {submitted.job_id}", poll, lambda: submitted.cancel(check=False))


if __name__ == "__main__":
    _load_libraries()
    sys.exit(pickle.load(sys.stdin.buffer)())
