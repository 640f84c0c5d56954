"""`emmt average`: the mean of several checkpoints of one run."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import record_of
from fairseq_emmt.formats.outputs import check_output, write_output


def last_epochs(folder: Path | str, count: int) -> list[Path]:
    """The last `count` epoch checkpoints in a `--save-dir`, oldest first."""
    matches = (re.fullmatch(r"checkpoint(\d+)\.pt", path.name) for path in Path(folder).iterdir())
    epochs = sorted(int(match[1]) for match in matches if match)
    if not 0 < count <= len(epochs):
        raise InputError(
            f"{folder} has {len(epochs)} epoch checkpoints, and --last asks for {count}; "
            "training keeps as many as --keep-last-epochs says"
        )
    return [Path(folder, f"checkpoint{epoch}.pt") for epoch in epochs[-count:]]


def average_checkpoints(checkpoints: Sequence[Path | str], output: Path | str) -> None:
    """Write a checkpoint with the mean weights and the last one's settings, for decoding."""
    paths = [Path(path) for path in checkpoints]
    kind = f"average of {paths[-1].resolve().parent}"  # so that another run's average is not replaced either
    check_output(output, kind, paths)
    torch.save(mean_checkpoint(paths), content := io.BytesIO())
    write_output(output, content.getvalue(), kind, paths)


def mean_checkpoint(paths: Sequence[Path]) -> dict[str, Any]:
    state = load_checkpoint(paths[-1])
    weights = state["model"]
    sums = {name: tensor.double().clone() for name, tensor in weights.items() if tensor.is_floating_point()}
    for path in paths[:-1]:
        other = load_checkpoint(path)
        if _run(other) != _run(state):
            raise InputError(
                f"{path} and {paths[-1]} are not from one run, so their mean would be meaningless; "
                "decode them as an ensemble with --path A:B"
            )
        for name, total in sums.items():
            total += other["model"][name]
    for name, total in sums.items():
        weights[name] = (total / len(paths)).to(weights[name].dtype)
    state.pop("last_optimizer_state", None)
    return state


def _run(state: dict[str, Any]) -> tuple[Any, ...]:
    cfg = state.get("cfg") or {}
    shapes = {name: tensor.shape for name, tensor in state["model"].items()}
    return shapes, cfg.get("common", {}).get("seed"), record_of(cfg.get("model"))
