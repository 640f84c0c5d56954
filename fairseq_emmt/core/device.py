"""Choosing the device and the precision. Importing this does not load torch."""

import functools
import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from fairseq_emmt.errors import InputError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

DEVICES = ("auto", "cpu", "cuda")
CHOICE = "EMMT_DEVICE"  # holds a command's --device, so that every process which it starts has it too
NO_GPU = "no GPU was found"

_warn_once = functools.cache(logger.warning)


def keep_to(device: str) -> None:
    """Make `device` the choice of this process and of its children."""
    os.environ[CHOICE] = device
    if device == "cpu":  # fairseq takes any GPU that it sees
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def choose_device(wanted: str | None, fault: Callable[[], str | None]) -> str:
    """`cpu` or `cuda`. `fault` says why a library cannot use the GPU; `auto` then does without, and `cuda` refuses."""
    name, wanted = "--device" if wanted else CHOICE, wanted or os.environ.get(CHOICE) or "auto"
    if wanted not in DEVICES:
        raise InputError(f"{name} must be auto, cpu or cuda, not {wanted!r}")
    if wanted == "cpu":
        return "cpu"
    if (reason := fault()) is None:
        return "cuda"
    if wanted == "cuda":
        raise InputError(f"--device cuda: {reason}")
    if reason != NO_GPU:
        _warn_once(f"using the CPU, since {reason}")
    return "cpu"


def best_device(wanted: str | None = None) -> "torch.device":
    """The device for one of torch's networks. Without `wanted` it is the process's, which fairseq has to take too."""
    import torch

    device = choose_device(wanted, gpu_fault)
    if device == "cpu" and wanted is None and torch.cuda.is_available():
        keep_to("cpu")
        torch.cuda.is_available = lambda: False  # this is what fairseq asks, and CUDA reads its variable only once
    return torch.device(device)


def gpu_fault(index: int = 0) -> str | None:
    """Why torch cannot compute on a card, and what mends that. It opens no context, which could lock a worker out."""
    import torch

    build = f"torch {torch.__version__}"
    if not torch.cuda.device_count():  # through NVML, which sees a card under any driver
        blind = not torch.backends.cuda.is_built() and os.path.exists("/dev/nvidiactl")
        return f"{build} is built without CUDA; {_install('cu130')}" if blind else NO_GPU
    try:
        major, minor = torch.cuda.get_device_capability(index)
    except RuntimeError as error:
        if "too old" in str(error) and str(torch.version.cuda).startswith("13."):
            return f"{build} needs NVIDIA's driver 580 or later. Update the driver or, from 525 on, {_install('cu126')}"
        return f"{build} cannot start CUDA: {str(error).splitlines()[0]}"
    # Machine code (sm) runs on later cards of its own generation, and PTX (compute) on all later ones.
    card, names = 10 * major + minor, [name.partition("_") for name in torch.cuda.get_arch_list()]
    built = [(kind, int(number.rstrip("af"))) for kind, _, number in names if kind in ("sm", "compute")]
    if not built or any(level <= card and (kind == "compute" or level // 10 == major) for kind, level in built):
        return None
    remedy = "use a newer card" if major < 5 else _install("cu126" if card < 75 else "cu130")
    return f"{build} has no kernels for the {torch.cuda.get_device_name(index)}; {remedy}"


def _install(wheel: str) -> str:
    index = f"https://download.pytorch.org/whl/{wheel}"
    return f"run `pip install --force-reinstall torch torchvision torchaudio --index-url {index}`"


def check_precision(precision: str) -> None:
    if precision not in ("auto", "fp32", "bf16"):
        raise InputError(f"--precision must be auto, fp32 or bf16, not {precision!r}")


def uses_bf16(precision: str, device: "torch.device") -> bool:
    """`auto` takes bf16 only where the hardware computes it: emulated, it is many times slower."""
    import torch

    check_precision(precision)
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
