"""Calls into kernels.cpp, which an install builds only where it finds a compiler."""

import ctypes
import functools
import importlib.util
import os
from collections.abc import Sequence
from ctypes import Structure, c_bool, c_float, c_int, c_int64, c_uint64, c_void_p

import torch
from torch import Tensor

_INTERFACE = 2
_BUILDS = {"AVX512": ("avx512", "avx2"), "AVX2": ("avx2",)}


class Dropout(Structure):
    """A rate and the seed of one mask."""

    _fields_ = [("seed", c_uint64), ("rate", c_float)]

    @classmethod
    def draw(cls, rate: float) -> "Dropout":
        # From torch's generator, which fairseq seeds at every update, so that a resumed run repeats it.
        return cls(int(torch.randint(2**63 - 1, ())) if rate else 0, rate)


class _Loss(Structure):
    _fields_ = [
        *(("logits", c_void_p), ("target", c_void_p), ("losses", c_void_p)),
        *(("rows", c_int64), ("width", c_int64), ("smoothing", c_float), ("consistency", c_float)),
    ]


class _Tokens(Structure):
    _fields_ = [("data", c_void_p), ("stride", c_int64)]


class _Attention(Structure):
    _fields_ = [
        ("tokens", _Tokens * 7),
        ("padding", c_void_p),
        ("bias", c_void_p),
        ("sizes", c_int64 * 5),
        ("dropout", Dropout),
    ]


def open_library(name: str) -> ctypes.CDLL | None:
    """None unless it was built, and from today's form of its functions."""
    spec = None if os.environ.get("EMMT_NO_KERNELS") else importlib.util.find_spec(f"{__package__}.{name}")
    library = None if spec is None else ctypes.CDLL(spec.origin)
    return library if library is not None and library.emmt_interface() == _INTERFACE else None


@functools.cache
def _load() -> tuple[str, ctypes.CDLL] | None:
    for build in _BUILDS.get(torch.backends.cpu.get_cpu_capability(), ("portable",)):
        if (library := open_library(f"_kernels_{build}")) is not None:
            library.emmt_dropout.argtypes = [c_void_p, c_void_p, c_int64, Dropout, c_bool, c_int]
            library.emmt_loss.argtypes = [ctypes.POINTER(_Loss), c_bool, c_int]
            library.emmt_attention.argtypes = [ctypes.POINTER(_Attention), c_bool, c_int]
            return build, library
    return None


def build() -> str | None:
    """The instruction set of the kernels in use, or None without them."""
    loaded = _load()
    return None if loaded is None else loaded[0]


def handles(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in (torch.float32, torch.bfloat16) and _load() is not None


def _call(name: str, dtype: torch.dtype, *arguments: object) -> None:
    loaded = _load()
    assert loaded is not None
    getattr(loaded[1], name)(*arguments, dtype == torch.bfloat16, torch.get_num_threads())


def dropout(x: Tensor, mask: Dropout) -> Tensor:
    x = x.contiguous()
    y = torch.empty_like(x)
    _call("emmt_dropout", x.dtype, x.data_ptr(), y.data_ptr(), x.numel(), mask)
    return y


def smoothed_loss_(logits: Tensor, target: Tensor, smoothing: float, consistency: float = 0.0) -> Tensor:
    """Overwrite `logits` (rows, vocabulary) with their gradient. Returns (rows, 2): smoothed and plain loss.

    With `consistency`, the halves of `logits` are two passes, and a row's loss gains its KL divergence from its twin.
    """
    target, (rows, width) = target.long().contiguous(), logits.shape
    if not logits.is_contiguous() or target.shape != (rows,) or ((target < 0) | (target >= width)).any():
        raise IndexError("the targets do not fit the logits")
    if consistency and not torch.equal(target[: rows // 2], target[rows // 2 :]):
        raise ValueError("the two passes must have the same targets")
    losses = torch.empty(rows, 2, dtype=torch.float32)
    job = _Loss(logits.data_ptr(), target.data_ptr(), losses.data_ptr(), rows, width, smoothing, consistency)
    _call("emmt_loss", logits.dtype, job)
    return losses


def attention_(
    tensors: Sequence[Tensor], padding: Tensor | None, bias: Tensor | None, heads: int, mask: Dropout
) -> None:
    """Fill the last of (query, key, value, output), or the last three of those and the first three's gradients.

    In the second case `output` holds its gradient. All are (time, batch, width), perhaps slices of a wider last
    axis. `padding` is (batch, keys) and true at padding; `bias` (queries, keys) is added to the scores.
    """
    query, key = tensors[:2]
    (queries, batch, width), keys = query.shape, len(key)
    lengths = [queries, keys, keys, queries, queries, keys, keys]
    if any(x.shape != (length, batch, width) for x, length in zip(tensors, lengths, strict=False)):
        raise ValueError("queries, keys and values must agree in batch size and width")
    # expand() refuses a mask of another shape, which the kernel would read past.
    padding = None if padding is None else padding.bool().expand(batch, keys).contiguous()
    bias = None if bias is None else bias.float().expand(queries, keys).contiguous()
    job = _Attention(
        tuple((x.data_ptr(), x.stride(1 if batch > 1 else 0)) for x in tensors),
        *(None if x is None else x.data_ptr() for x in (padding, bias)),
        (queries, keys, batch, heads, width // heads),
        mask,
    )
    _call("emmt_attention", query.dtype, job)
