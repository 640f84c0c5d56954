"""Finding a run's checkpoint."""

import logging
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.runs import TRAINED, Run

logger = logging.getLogger(__name__)


def find_checkpoint(path: Path) -> Path:
    """A file as it is; of a run folder, the checkpoint that was tested, or else the best, or else the last."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"{path} does not exist")
    training = Run(path, path.parent.name, 0).training()
    for name in [Path(training.checkpoint).name] if training else ["checkpoint_best.pt", "checkpoint_last.pt"]:
        for folder in (path / "checkpoints", path):
            if (folder / name).is_file():
                logger.info(f"using {folder / name}")
                return folder / name
    inner = min((found.parent for pattern in ("*", "*/*") for found in path.glob(f"{pattern}/{TRAINED}")), default=None)
    advice = f"name one run, such as {inner}" if inner else "name a checkpoint, or a run folder that still has its own"
    raise InputError(f"{path} holds no checkpoint to use; {advice}")
