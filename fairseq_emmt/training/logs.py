"""What a run's logs say: its learning curves, its time, how far it is, its warnings, and why it failed."""

import json
import math
import re
import secrets
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO

from fairseq_emmt.training.options import Options

TRAIN_LOG, DECODE_LOG = "train.log", "decode.log"
LOG_FORMAT, TIME_FORMAT = "%(asctime)s | %(levelname)s | %(name)s | %(message)s", "%Y-%m-%d %H:%M:%S"

_LINE = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) \| \w+ \| (\S+) \| (.*)", re.MULTILINE)
_WARNING = re.compile(r"^[\d: -]+ \| WARNING \| \S+ \| (.*)", re.MULTILINE)
_ERROR = re.compile(r"^(?:\S+: )?error: (.*)", re.MULTILINE)
_HEADING = "\n# attempt "  # on a line of its own, even after one that a kill cut short
_TAIL = 20_000
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
_NOT_CURVES = re.compile(r"wps|ups|wpb|bsz|ppl|gb_free|.*wall|best_.*")


def read_curves(log: Path, valid: str) -> dict[str, dict[str, list[float | None]]]:
    """A resumed run logs some updates twice, and the later line counts."""
    rows: dict[str, dict[Any, dict[str, float | None]]] = {"train": {}, valid: {}}
    for _, name, message in _LINE.findall(_text(log)):
        if name in rows and (logged := _json(message)):
            row = {key.removeprefix(f"{name}_"): _number(value) for key, value in logged.items()}
            rows[name][row.get("num_updates") or 0] = row
    curves = {}
    for curve, name in (("train", "train"), ("valid", valid)):
        ordered = [rows[name][updates] for updates in sorted(rows[name])]
        keys = dict.fromkeys(key for row in ordered for key in row if not _NOT_CURVES.fullmatch(key))
        curves[curve] = {key: [row.get(key) for row in ordered] for key in keys}
    return curves


def logged_seconds(log: Path) -> float:
    """The time that earlier attempts took. Each begins with its command."""
    seconds, previous = 0.0, None
    for stamp, _, message in _LINE.findall(_text(log)):
        now = datetime.strptime(stamp, TIME_FORMAT)
        if previous is not None and not message.startswith("$ "):
            seconds += max((now - previous).total_seconds(), 0)
        previous = now
    return seconds


def share_trained(log: Path, train: Options) -> float:
    """How far a run is, as `share_at` its latest line."""
    rows = [_json(message) for _, name, message in _LINE.findall(_text(log, _TAIL)) if name in ("train", "train_inner")]
    return share_at(next(filter(None, reversed(rows)), {}), train)


def share_at(row: dict[str, Any], train: Options) -> float:
    """From 0 to 1, by whichever limit is nearer. Early stopping cannot be foreseen."""
    epochs = _number(row.get("update", row.get("epoch"))) or 0
    updates = _number(row.get("num_updates", row.get("train_num_updates"))) or 0
    limits = (train.number("--max-epoch") or math.inf, train.number("--max-update") or math.inf)
    return min(max(epochs / limits[0], updates / limits[1]), 1)


def duration(seconds: float) -> str:
    """For an estimate, which is never good to less than a minute."""
    minutes = max(1, round(seconds / 60))
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60:,} h {minutes % 60} min"


def epoch_tokens_in(line: str) -> int | None:
    """The target tokens of an epoch, if this line gives them."""
    match = re.search(r"\| an epoch has (\d+) target tokens", line)
    return int(match[1]) if match else None


def update_in(line: str) -> dict[str, Any] | None:
    """What fairseq-train says of its latest updates, if this line of its JSON log is such a one."""
    return _json(line.partition("| train_inner | ")[2])


def precision(log: Path) -> str | None:
    """What the run computed in, such as `bf16`. One that moved to another machine may have several."""
    return " and ".join(dict.fromkeys(re.findall(r"\| (?:tuned|plain) step in ([^,\n]+)", _text(log)))) or None


@dataclass(frozen=True)
class Attempt:
    """One try at a run. Others add to the same logs, even the moment that it ends, so it reads only its own part."""

    name: str = field(default_factory=lambda: secrets.token_hex(4))

    def begin(self, log: Path) -> TextIO:
        """The log, open for this attempt's lines."""
        file = log.open("a", 1, "utf-8")
        file.write(f"{_HEADING}{self.name}\n")
        return file

    def warnings(self, log: Path) -> list[str]:
        """Each different one."""
        return list(dict.fromkeys(_WARNING.findall(self._part_of(log))))

    def last_words(self, logs: Sequence[Path], status: int) -> str:
        """Why it ended with this status. `logs` are in the order that it would write them."""
        ending = f"signal {-status}: " * (status < 0)
        for log in reversed(logs):
            if text := self._part_of(log).strip():
                line = text.rpartition("\n")[2]
                # Libraries may print more while they shut down, or abort if a thread of theirs is still at work.
                errors = _ERROR.findall(text) if status in (2, -signal.SIGABRT) else []
                silent = "it crashed" if -status in _CRASHES else "it was stopped from outside"
                cause = errors[-1] if errors else silent if _LINE.match(line) else line
                return f"{ending}{cause[:1000]} (see {log})"
        return f"{ending}it ended before it logged anything"

    def _part_of(self, log: Path) -> str:
        parts = (part.partition("\n") for part in _text(log).split(_HEADING))
        return "\n".join(text for name, _, text in parts if name == self.name)


def _text(log: Path, last: int | None = None) -> str:
    """All of it, or only its `last` bytes."""
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - last, 0) if last else 0)
        return file.read().decode(errors="replace")


def _json(message: str) -> dict[str, Any] | None:
    try:
        return json.loads(message) if message.startswith("{") else None
    except json.JSONDecodeError:  # cut short by a kill
        return None


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return (int(number) if number.is_integer() else number) if math.isfinite(number) else None
