"""What a run's results depend on, as `run.json` records it, and how that differs from what the file now asks."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.options import Options
from fairseq_emmt.experiment.sets import SETS, sets_read
from fairseq_emmt.experiment.settings import MULTITASK, PLACEHOLDER, Output, is_text_only
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.features import feature_folder, read_feature_meta
from fairseq_emmt.formats.files import hash_file, hash_value
from fairseq_emmt.formats.meta import differences
from fairseq_emmt.formats.plans import VALID
from fairseq_emmt.formats.runs import FEATURES, RUN, TRAINED, Run, write_record

TRAINING_KEYS = ("seed", "train", "data", "needs")
MODEL_KEYS = (*TRAINING_KEYS, "checkpoint")  # together they decide which weights are tested

_LIBRARIES = ("fairseq", "torch", "numpy", "sacrebleu", "sentencepiece")
# These say where and how verbosely a run works, and not what it computes.
_HARMLESS = (
    "--cpu --num-workers --data-buffer-size --log-interval --log-file --no-progress-bar --tensorboard-logdir "
    "--wandb-project --keep-last-epochs --keep-interval-updates --no-epoch-checkpoints --batched-search --cuda-graphs"
).split()


class Busy(Exception):
    """Another process is working on this run."""


@contextmanager
def locked(run: Run) -> Iterator[None]:
    """The system releases the lock however its holder ends, so none is ever left behind."""
    run.folder.mkdir(parents=True, exist_ok=True)
    with (run.folder / ".lock").open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy(str(run)) from None
        yield


class Recorder:
    """Makes records, reading each input once. They hold hashes in place of paths, so that they can move."""

    def __init__(self) -> None:
        self._records: dict[Cell, dict[str, Any]] = {}
        self._hashes: dict[Path, str] = {}

    def record(self, cell: Cell) -> dict[str, Any]:
        if cell not in self._records:
            system, train = cell.system, cell.system.train
            splits = [train.get("--train-subset", "train"), *train.get("--valid-subset", VALID).split(",")]
            data = {split: _text_hash(system.corpus, split) for split in splits}
            data |= {} if is_text_only(train) else self._sets(cell, train, splits[0])
            record = {
                "system": cell.run.system,
                "seed": cell.run.seed,
                "train": self._table(train, cell),
                "data": data if cell.trains else {},
                "needs": {str(other): self._identity(other) for other in cell.needed},
                "checkpoint": system.checkpoint,
                "decode": {output.name: self._decoding(cell, output) for output in system.outputs},
            }
            self._records[cell] = with_features_of(cell.run, record) if cell.other_features else record
        return self._records[cell]

    def assume(self, cell: Cell, record: dict[str, Any]) -> None:
        """Until `forget`, make the records of the cell's dependents as if it had been taken over with this one."""
        self._records[cell] = record

    def forget(self) -> None:
        """For when a run was taken over with its own features, which its record and its dependents' must name."""
        self._records.clear()

    def _identity(self, cell: Cell) -> str:
        return hash_value([self.record(cell)[key] for key in MODEL_KEYS])[:16]

    def _decoding(self, cell: Cell, output: Output) -> dict[str, Any]:
        corpus, options = cell.system.corpus, output.options
        found = {"split": output.split, "lang": output.lang, "data": _text_hash(corpus, output.split)}
        if options.get("--task", "translation") not in ("translation", *MULTITASK):
            named = cell.system.train.only(*(f"--{kind}" for kind in SETS))
            found |= self._sets(cell, named | options, output.split)
        return found | self._table(options.without("--batch-size", "--max-tokens"), cell)

    def _sets(self, cell: Cell, options: Options, split: str) -> dict[str, str]:
        corpus, found = cell.system.corpus, {}
        for kind, name in sets_read(cell, options):
            if kind == "features" and feature_folder(corpus, name, split).is_dir():
                meta = read_feature_meta(corpus, name, split)
                if "--features" in options or meta["entities"] in (None, options.get("--entities", meta["entities"])):
                    found[f"{kind}/{name}"] = hash_value([meta[k] for k in ("inputs", "sample_sha256")])[:16]
            elif (path := corpus.root / kind / name / f"{split}.jsonl").is_file():
                found[f"{kind}/{name}"] = self._hash(path)
        return found

    def _table(self, options: Options, cell: Cell) -> dict[str, Any]:
        def portable(match: re.Match[str]) -> str:
            text = match[0]
            path = cell.cwd / text.replace("{corpus}", str(cell.system.corpus.root))
            if re.search(r"[./]", text) and os.path.isfile(path):
                return f"{path.name}@{self._hash(path)}"
            return f"{path.name}@{hash_value(text)[:16]}" if os.path.isabs(text) else text

        table = options.without(*_HARMLESS).map(lambda value: re.sub(r"[^:,=\"']+", portable, value)).table()
        folder = cell.cwd / PLACEHOLDER.sub(str(cell.system.corpus.root), options.get("--user-dir", "fairseq_emmt"))
        table.pop("--user-dir", None)
        if folder.name != "fairseq_emmt":
            files = [folder] if folder.is_file() else sorted(folder.rglob("*.py"))
            code = {str(path.relative_to(folder)): self._hash(path) for path in files}
            table["--user-dir"] = f"{folder.name}@{hash_value(code)[:16]}"
        return table

    def _hash(self, path: Path) -> str:
        if path not in self._hashes:
            self._hashes[path] = hash_file(path)[:16]
        return self._hashes[path]


def _text_hash(corpus: Corpus, split: str) -> str:
    own = re.compile(rf"(text|bin)/({re.escape(split)}|dict)\.")
    return hash_value({name: sha256 for name, sha256 in corpus.manifest["files"].items() if own.match(name)})[:16]


def with_features_of(run: Run, record: dict[str, Any]) -> dict[str, Any]:
    """`record`, naming the features that `run` had in each finished step that differs from it in nothing else."""
    old = run.record()
    if old is None or (record["train"] and run.training() is None):
        return record
    if not all(_alike(old.get(key), record[key]) for key in MODEL_KEYS):
        return record
    decode = record["decode"]
    kept = {name: was for name, was in old["decode"].items() if _alike(was, decode.get(name)) and run.scores(name)}
    return {**record, "data": old["data"], "decode": decode | kept}


def _alike(old: Any, new: Any) -> bool:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old == new
    return old.keys() == new.keys() and all(old[key] == new[key] or key.startswith(FEATURES) for key in old)


@dataclass(frozen=True)
class Change:
    """Why a run's results are out of date, and where they are. `grown` is an ensemble that gained members."""

    cause: str
    paths: list[Path]
    grown: bool = False

    def discard(self) -> None:
        for path in self.paths:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


def change_of(run: Run, new: dict[str, Any]) -> Change | None:
    """None if whatever the folder holds was made as `new` asks. Scores go first, since they mark work as done."""
    old, folder = run.record(), run.folder
    results = [folder / "scores", folder / "hyp", folder / TRAINED]
    everything = [*results, folder / "checkpoints", folder / "train.log"]
    if not ((folder / TRAINED).exists() or any(folder.glob("checkpoints/*.pt")) or any(folder.glob("scores/*.json"))):
        return None
    if old is None:
        return Change(f"it has no {RUN}, so `emmt run` did not make it", everything)
    if cause := differences(old["train"], new["train"]):
        return Change(cause, everything)
    if names := _changed(old["data"], new["data"]):
        return Change(f"the corpus has changed in {names}", everything)
    if names := _changed(old["needs"], new["needs"]):
        grown = not new["train"] and old["needs"].items() < new["needs"].items()
        return Change(
            f"it now has {names} too" if grown else f"it depends on {names}, which changed", everything, grown
        )
    if old["checkpoint"] != new["checkpoint"] and (folder / TRAINED).exists():
        return Change(f"checkpoint was {old['checkpoint']!r} and is now {new['checkpoint']!r}", results)
    stale = {
        name: cause
        for name, decoding in new["decode"].items()
        if (folder / "scores" / f"{name}.json").exists()
        and (cause := differences(old["decode"].get(name, {}), decoding))
    }
    paths = [path for part in ("scores", "hyp") for name in stale for path in (folder / part).glob(f"{name}.*")]
    return Change(f"in decoding {', '.join(stale)}, {next(iter(stale.values()))}", paths) if stale else None


def _changed(old: dict[str, str], new: dict[str, str]) -> str:
    return ", ".join(name for name in {**old, **new} if old.get(name) != new.get(name))


def save_record(run: Run, new: dict[str, Any]) -> None:
    """Decodings that the file no longer asks for stay on record, since their results stay in the folder."""
    old = run.record()
    content = {**new, "decode": {**(old["decode"] if old else {}), **new["decode"]}}
    if old is None or not (run.training() or any(run.folder.glob("scores/*.json"))):
        write_record(run.folder / RUN, "run", content, _LIBRARIES)
    elif any(old.get(key) != value for key, value in content.items()):
        write_record(run.folder / RUN, "run", {**content, "made_with": old["made_with"]})  # what trained it
