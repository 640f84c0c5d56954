"""Which arithmetic a training step's products use."""

import torch

from fairseq_emmt.core.device import uses_bf16
from fairseq_emmt.errors import InputError
from fairseq_emmt.fast import products

PRECISIONS = ("auto", "fp32", "bf16", "int16")


def check_precision(wanted: str) -> None:
    if wanted not in PRECISIONS:
        raise InputError(f"--precision must be auto, fp32, bf16 or int16, not {wanted!r}")


def step_precision(wanted: str, device: torch.device, tuned: bool = True) -> str:
    """`fp32`, `bf16` or `int16`. `auto` takes the one that is fastest on this hardware."""
    check_precision(wanted)
    integers = tuned and device.type == "cpu" and products.has_integers()
    if wanted == "int16" and not integers:
        raise InputError(
            "--precision int16 needs the tuned step, a CPU with AVX2, and an install that built the kernels"
        )
    if wanted != "auto":
        return wanted
    return "bf16" if uses_bf16(wanted, device) else "int16" if integers and products.integers_pay() else "fp32"
