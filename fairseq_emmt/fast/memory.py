"""What a step on the CPU keeps in memory for the next one."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc unmaps a large block when it is freed, so that every step would fault the same pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def keep_few_products() -> None:
    """Where torch multiplies, oneDNN keeps up to 1,024 compiled bf16 products, and batches seldom share a shape.

    It reads this when it makes its first one.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
