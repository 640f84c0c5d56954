"""What this machine has: memory, disk and speed."""

import functools
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from fairseq_emmt.errors import InputError

# A container's limit, in either version of cgroups. psutil sees the whole host.
_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Needs(NamedTuple):
    """In bytes: the memory that a stage takes while it runs, and the disk that it still has to fill."""

    memory: float = 0
    disk: float = 0


def refuse_shortage(stages: Sequence[Needs], folder: Path) -> None:
    memory, disk = max((needs.memory for needs in stages), default=0), sum(needs.disk for needs in stages)
    if memory > (free := _free_memory()):
        raise InputError(
            f"training this model needs at least {memory / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free; "
            "close other programs, or choose a smaller model"
        )
    if disk > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"the checkpoints and exports need about {disk / 1e9:,.2f} GB in {folder.parent}, and {free / 1e9:,.2f} GB "
            "are free; make room, or give -o a folder on another disk"
        )


def _free_memory() -> int:
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    for path in _LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            free = min(free, int(Path(path).read_text()))
    return free


def cores() -> int:
    """As many as training takes: all that this process may use, or OMP_NUM_THREADS."""
    import torch

    return torch.get_num_threads()


@functools.cache
def cpu_flops() -> float:
    """Of a product of matrices in float32, on those cores, and beside whatever else they are doing."""
    import torch

    matrix, products, start = torch.ones(768, 768), 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < 0.3:
        torch.mm(matrix, matrix)
        products += 1
    return products * 2 * len(matrix) ** 3 / seconds
