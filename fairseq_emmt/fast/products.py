"""Matrix products and linear layers on one thread, through products.cpp."""

import ctypes
import functools
from ctypes import Structure, c_bool, c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairseq_emmt.fast import native


class _Product(Structure):
    _fields_ = [
        *(("rows", c_void_p), ("row_layout", c_int64 * 3), ("columns", c_void_p), ("column_layout", c_int64 * 3)),
        *(("depth", c_int64), ("bias", c_void_p), ("out", c_void_p), ("half", c_bool), ("add", c_bool)),
    ]


@functools.cache
def _library(dtype: torch.dtype) -> ctypes.CDLL | None:
    if not (torch.cpu._is_avx512_bf16_supported() and native.build() == "avx512"):
        return None
    if dtype != torch.bfloat16:
        library = native.open_library("_products_float32") if dtype == torch.float32 else None
        return library if library is not None and library.emmt_pays() else None
    # Linux lets a process use AMX only once it has asked.
    amx = torch.cpu._is_amx_tile_supported() and torch.cpu._init_amx()
    return native.open_library("_products_amx" if amx else "_products")


def available(dtype: torch.dtype) -> bool:
    return _library(dtype) is not None and torch.get_num_threads() == 1


def product(left: Tensor, right: Tensor, bias: Tensor | None = None, exact: bool = False) -> Tensor:
    """`left` (rows, depth) times `right` (depth, columns), plus `bias` (columns,). `exact` gives at least float32."""
    dtype = torch.promote_types(left.dtype, torch.float32) if exact else left.dtype
    if _handles(left, right):
        return _multiply(left.new_empty((len(left), right.size(1)), dtype=dtype), left, right, bias, add=False)
    return (left @ right if bias is None else torch.addmm(bias.to(left.dtype), left, right)).to(dtype)


def add_product(total: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    """Add to `total` in place. It is None or what this function gave before."""
    if total is None:
        return product(left, right, exact=True)
    if _handles(left, right) and total.dtype == torch.float32 and total.is_contiguous():
        return _multiply(total, left, right, None, add=True)
    return total.addmm_(left, right) if left.dtype == total.dtype else total.add_(left @ right)


def _handles(left: Tensor, right: Tensor) -> bool:
    return left.dtype == right.dtype and left.is_cpu and right.is_cpu and left.numel() > 0 and available(left.dtype)


def _multiply(out: Tensor, left: Tensor, right: Tensor, bias: Tensor | None, add: bool) -> Tensor:
    left, right = (x if 1 in x.stride() else x.contiguous() for x in (left, right))
    (rows, depth), (same_depth, columns) = left.shape, right.shape
    if depth != same_depth or out.shape != (rows, columns):
        raise ValueError(f"cannot multiply {tuple(left.shape)} by {tuple(right.shape)} into {tuple(out.shape)}")
    bias = None if bias is None else bias.float().expand(columns).contiguous()
    job = _Product(
        *(left.data_ptr(), (rows, *left.stride()), right.data_ptr(), (columns, *right.stride()[::-1])),
        *(depth, None if bias is None else bias.data_ptr(), out.data_ptr(), out.dtype == torch.bfloat16, add),
    )
    library = _library(left.dtype)
    assert library is not None
    library.emmt_product(ctypes.byref(job))
    return out


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """torch's function of that name."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    if not (x.is_cpu and weight.dtype == torch.float32 and available(dtype)):
        return functional.linear(x, weight, bias)
    return _Linear.apply(x.reshape(-1, x.size(-1)), weight, bias, dtype).view(*x.shape[:-1], len(weight))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        ctx.exact = x.dtype != torch.bfloat16
        x, weight = x.to(dtype), weight.to(dtype)
        ctx.save_for_backward(x, weight)
        return product(x, weight.t(), bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            product(grad, weight, exact=ctx.exact) if for_x else None,
            product(grad.t(), x, exact=True) if for_weight else None,
            grad.sum(0) if for_bias else None,
            None,
        )


class TunedLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
