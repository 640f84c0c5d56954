"""Whether CTranslate2 can use the GPU. It needs cuBLAS 12, where torch's default build brings 13."""

import contextlib
import ctypes
import sys
from pathlib import Path

import ctranslate2

from fairseq_emmt.core.device import NO_GPU

_CUBLAS = "libcublas.so.12"


def ct2_fault() -> str | None:
    """CTranslate2 opens cuBLAS by name at its first product, and so finds pip's copy only if that is loaded already."""
    if not ctranslate2.get_cuda_device_count():
        return NO_GPU
    for library in (*(Path(folder, "nvidia/cublas/lib", _CUBLAS) for folder in sys.path), _CUBLAS):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library))
            return None
    return "CTranslate2 finds no cuBLAS 12; run `pip install nvidia-cublas-cu12`, which can stand beside torch's own"
