"""What a run's results depend on, as `run.json` records it."""

import copy
import logging
import os
import re
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairseq_emmt.core.quiet import silenced
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.changes import has_results
from fairseq_emmt.experiment.external import ExternalRun
from fairseq_emmt.experiment.parsed import reading, values_of
from fairseq_emmt.experiment.settings import PLACEHOLDER, PLUGINS, DecodingJob
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.features import feature_folder, read_feature_meta
from fairseq_emmt.formats.files import hash_file, hash_value
from fairseq_emmt.formats.plans import VALID
from fairseq_emmt.formats.runs import FEATURES, Run
from fairseq_emmt.training.options import Options

MODEL_KEYS = ("seed", "train", "data", "needs", "checkpoint")  # together they decide which weights are tested

# These say where and how verbosely a run works, and not what it computes.
_HARMLESS = (
    "--cpu --num-workers --data-buffer-size --log-interval --log-file --no-progress-bar --tensorboard-logdir "
    "--wandb-project --keep-last-epochs --keep-interval-updates --no-epoch-checkpoints --batched-search --cuda-graphs"
).split()
# Runs of version 1 were made when the recipes' output was shorter. They keep that limit, and stay finished.
_LIMITS = (
    ("--max-len-a", "2", "3"),
    ("--max-len-b", "10", "200"),
    ("--eval-bleu-args", *(f'{{"beam": 1, "max_len_a": {a}, "max_len_b": {b}}}' for a, b in ((2, 10), (3, 200)))),
)


class Recorder:
    """Makes records, reading each input once. They hold hashes in place of paths, so that they can move."""

    def __init__(self) -> None:
        self._records: dict[Cell, dict[str, Any]] = {}
        self._hashes: dict[Path, str] = {}
        self._sets: dict[tuple[str, Options | None], set[str]] = {}

    def record(self, cell: Cell) -> dict[str, Any]:
        if cell not in self._records:
            system, train = cell.system, cell.system.train
            splits = [_train_split(cell), *train.get("--valid-subset", VALID).split(",")]
            data = {split: _text_hash(system.corpus, split) for split in splits}
            if cell.trains and any(key.startswith("entities/") for key in self._read(cell)):
                for split in system.corpus.untranslated:
                    sets = self._hashed(cell, self._read(cell), split)
                    data |= {split: _text_hash(system.corpus, split)} | {f"{k}/{split}": v for k, v in sets.items()}
            record = {
                "system": cell.run.system,
                "seed": cell.run.seed,
                "train": self._table(train, cell),
                "data": data | self._hashed(cell, self._read(cell), splits[0]) if cell.trains else {},
                "needs": {str(other): self._identity(other) for other in cell.needed},
                "checkpoint": system.checkpoint,
                "decode": {output.name: self._decoding(cell, output) for output in system.outputs},
            }
            record = self.as_stored(cell, cell.run, record)
            self._records[cell] = with_features_of(cell.run, record) if cell.other_features else record
        return self._records[cell]

    def as_stored(self, cell: Cell, run: Run, record: dict[str, Any]) -> dict[str, Any]:
        """`record`, with the options of `run` for each step that it has done with the same values, however spelt.

        Records can then be compared as text, and so can the hashes by which other runs name this one. A step keeps
        the sets that it has on record, so that it stays finished when the corpus gains another to choose from.
        """
        old = run.record()
        if old is None or cell.system.external or not has_results(run):
            return record
        decode = dict(record["decode"])
        for name, was in old["decode"].items():
            if name in decode and (run.folder / "scores" / f"{name}.json").exists():
                asked = decode[name] | self._hashed(cell, was, decode[name]["split"])
                decode[name] = _respelt(cell, was, asked, old["version"], training=False)
        train = _respelt(cell, old["train"], record["train"], old["version"], training=True)
        data = record["data"] | self._hashed(cell, old["data"], _train_split(cell))
        return {**record, "train": train, "data": data, "decode": decode}

    def assume(self, cell: Cell, record: dict[str, Any]) -> None:
        """Until `forget`, make the records of the cell's dependents as if it had been taken over with this one."""
        self._records[cell] = record

    def forget(self) -> None:
        """For when a run was taken over with its own features, which its record and its dependents' must name."""
        self._records.clear()

    def _identity(self, cell: Cell) -> str:
        return hash_value([self.record(cell)[key] for key in MODEL_KEYS])[:16]

    def _decoding(self, cell: Cell, output: DecodingJob) -> dict[str, Any]:
        found = {"split": output.split, "lang": output.lang, "data": _text_hash(cell.system.corpus, output.split)}
        if cell.system.external:
            return found | ExternalRun(cell, cell.system.external).record(output.split, self._hash)
        found |= self._hashed(cell, self._read(cell, output), output.split)
        return found | self._table(output.options.without("--batch-size", "--max-tokens"), cell)

    def _read(self, cell: Cell, output: DecodingJob | None = None) -> set[str]:
        key = cell.run.system, output.options if output else None
        if key not in self._sets:
            self._sets[key] = _sets_read(cell, output)
        return self._sets[key]

    def _hashed(self, cell: Cell, keys: Iterable[str], split: str) -> dict[str, str]:
        """The hash of each set among the keys, if it has this split."""
        corpus, found = cell.system.corpus, {}
        for key in sorted(key for key in keys if re.fullmatch(r"(entities|features|paraphrases)/[\w-]+", key)):
            name = key.partition("/")[2]
            if key.startswith(FEATURES) and feature_folder(corpus, name, split).is_dir():
                meta = read_feature_meta(corpus, name, split)
                found[key] = hash_value([meta["inputs"], meta["sample_sha256"]])[:16]
            elif (path := corpus.root / key / f"{split}.jsonl").is_file():
                found[key] = self._hash(path)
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
        if options.number("--distributed-world-size") == 1:
            del table["--distributed-world-size"]
        if folder.name != "fairseq_emmt":
            files = [folder] if folder.is_file() else sorted(folder.rglob("*.py"))
            code = {str(path.relative_to(folder)): self._hash(path) for path in files}
            table["--user-dir"] = f"{folder.name}@{hash_value(code)[:16]}"
        return table

    def _hash(self, path: Path) -> str:
        if path not in self._hashes:
            self._hashes[path] = hash_file(path)[:16]
        return self._hashes[path]


def _train_split(cell: Cell) -> str:
    return cell.system.train.get("--train-subset", "train")


def _text_hash(corpus: Corpus, split: str) -> str:
    own = re.compile(rf"(text|bin)/({re.escape(split)}|dict)\.")
    return hash_value({name: sha256 for name, sha256 in corpus.manifest["files"].items() if own.match(name)})[:16]


def _respelt(cell: Cell, was: dict[str, Any], asked: dict[str, Any], version: int, training: bool) -> dict[str, Any]:
    """The step as it `was`, if that means what is `asked`."""
    if version == 1:
        asked = asked | {name: then for name, then, now in _LIMITS if (was.get(name), asked.get(name)) == (then, now)}
    return was if was == asked or _meaning(cell, was, training) == _meaning(cell, asked, training) else asked


def _meaning(cell: Cell, step: dict[str, Any], training: bool) -> Any:
    """A recorded step with its options parsed. A plugin is recorded by its hash, so the cell's own stands in."""
    plain = {key: value for key, value in step.items() if key[0] != "-" or key in PLUGINS}
    items = tuple((key, () if value is True else (value,)) for key, value in step.items() if key not in plain)
    plugins = (cell if cell.trains else cell.needed[0]).system.train.only(*(key for key in PLUGINS if key in step))
    found = reading(plugins | Options(items), training, cell.cwd, cell.system.corpus.root)
    seeded = {key: value for key, value in step.items() if "{seed}" in str(value)}
    return (plain, seeded, values_of(found)) if found else step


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


def _sets_read(cell: Cell, output: DecodingJob | None = None) -> set[str]:
    """The entities, features and paraphrases that its task reads, as `KIND/NAME`, in training or else for an output.

    What fairseq or the task refuses counts as reading nothing. The check before training reports it, and until then
    it does not stop the other systems, whose sets may be the only ones made so far.
    """
    found: set[str] = set()
    for model in [cell] if cell.trains else cell.needed:
        trained = reading(model.system.train, True, cell.cwd, model.system.corpus.root)
        asked = trained if output is None else reading(output.options, False, cell.cwd, cell.system.corpus.root)
        if trained and asked:
            # What a decoding leaves open, it takes from the checkpoint.
            values = {key: getattr(trained, key, v) if v in (None, "") else v for key, v in vars(asked).items()}
            with suppress(InputError), silenced(logging.INFO, cell.cwd):
                found |= _ask_task(cell, Namespace(**copy.deepcopy(values)), training=output is None)
    return found


def _ask_task(cell: Cell, args: Namespace, training: bool) -> set[str]:
    from fairseq import tasks

    task = tasks.TASK_REGISTRY[args.task]
    if hasattr(task, "sets_read"):
        return {f"{kind}/{name}" for kind, name in tasks.setup_task(args).sets_read(args if training else None)}
    if task.__module__.startswith("fairseq."):
        return set()
    # A user's own task may read any.
    kinds = ("entities", "features", "paraphrases")
    return {f"{kind}/{name}" for kind in kinds for name in cell.system.corpus.names(kind)}
