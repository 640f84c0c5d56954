"""A fairseq plugin that trains translators with images and runs them without."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from fairseq_emmt.compat import boot

if TYPE_CHECKING:
    from fairseq_emmt.translate.requests import Request as Request
    from fairseq_emmt.translate.translator import Translator as Translator

__version__ = "0.3.0"


def register() -> None:
    """Make our tasks, models, schedules and optimisers known to fairseq, and apply the compatibility patches.

    `--user-dir fairseq_emmt` does this. A program that uses fairseq's Python API calls it first.
    """
    importlib.import_module(f"{__name__}.plugin")


def __getattr__(name: str) -> Any:
    """`Translator` is imported on first use, since fairseq's commands import this package and do not need it."""
    if name in ("Request", "Translator"):
        return getattr(importlib.import_module(f"{__name__}.translate.translator"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


boot.install()  # for a copy that pip did not install, which has no start-up hook

# Under --user-dir fairseq is already loaded. Otherwise `emmt --help` should not wait for torch.
if "fairseq" in sys.modules:
    register()
