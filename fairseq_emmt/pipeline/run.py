"""Doing stages. Each writes one folder, named by the hash of its inputs, so finished work is found again by that."""

import json
import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from fairseq_emmt.formats.files import hash_value, write_lines
from fairseq_emmt.pipeline.request import Request
from fairseq_emmt.pipeline.resources import Needs, refuse_shortage
from fairseq_emmt.training.logs import duration

logger = logging.getLogger(__name__)

_RESULT = "result.json"


@dataclass(frozen=True)
class Stage:
    """A step of a plan. It has the stages that it builds on as fields, and reaches what they made through `work`."""

    name: ClassVar[str]  # of its folder
    doing: ClassVar[str]  # for the estimate
    request: Request

    def inputs(self, work: "Work") -> Any:
        """Plain values that stand for all that its output depends on, and for nothing else."""
        raise NotImplementedError

    def check(self, work: "Work") -> Needs:
        """Refuse what would stop it, before any slow stage starts."""
        return Needs()

    def seconds(self, work: "Work") -> float:
        """How long it will take on this machine. It may try a little of the work to find out."""
        return 0

    def make(self, folder: Path, work: "Work") -> Any:
        """Fill `folder`, which holds what a stopped try left, and return plain values for `Work.result`."""
        raise NotImplementedError


class Work:
    """The stages' folders in `root`. Nothing here deletes one."""

    def __init__(self, root: Path) -> None:
        self.root, self._keys = root, dict[Stage, str]()

    def key(self, stage: Stage) -> str:
        if stage not in self._keys:
            self._keys[stage] = f"{stage.name}-{hash_value(stage.inputs(self))[:16]}"
        return self._keys[stage]

    def folder(self, stage: Stage) -> Path:
        return self.root / self.key(stage)

    def is_done(self, stage: Stage) -> bool:
        return (self.folder(stage) / _RESULT).is_file()

    def result(self, stage: Stage) -> Any:
        return json.loads((self.folder(stage) / _RESULT).read_bytes())

    def forget(self, stage: Stage) -> None:
        """For a stage whose output is about to be taken away."""
        (self.folder(stage) / _RESULT).unlink()

    def check(self, stages: Sequence[Stage], name: str = "this") -> None:
        """Refuse what would stop the stages that are left, and say how long they will take."""
        left = [stage for stage in stages if not self.is_done(stage)]
        refuse_shortage([stage.check(self) for stage in left], self.root)
        times: dict[str, float] = {}
        for stage in left:
            times[stage.doing] = times.get(stage.doing, 0) + stage.seconds(self)
        parts = [f"{duration(seconds)} {doing}" for doing, seconds in times.items() if seconds >= 30]
        if left:
            detail = f": {', '.join(parts)}" if len(parts) > 1 else ""
            logger.info(f"{name} will take about {duration(sum(times.values()))}{detail}")

    def run(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            if not self.is_done(stage):
                (folder := self.folder(stage)).mkdir(exist_ok=True)
                write_lines(folder / _RESULT, [json.dumps(stage.make(folder, self))])


def announce(command: str, **options: Any) -> None:
    """Say a step as the command that a user could run."""
    words = []
    for name, value in options.items():
        if value:
            words += [f"--{name.replace('_', '-')}"]
            words += [] if value is True else [",".join(value) if isinstance(value, list) else str(value)]
    logger.info(f"$ {command} {shlex.join(words)}".rstrip())
