"""Training one paraphraser, and keeping it beside its set."""

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import hash_file, hash_value, matches, work_folder
from fairseq_emmt.formats.meta import read_meta, write_meta
from fairseq_emmt.formats.paraphrases import ParaphraseSet
from fairseq_emmt.formats.steps import up_to_date
from fairseq_emmt.training import launch
from fairseq_emmt.training.options import Options

logger = logging.getLogger(__name__)

TEACHERS = ("person", "rule")
OWN_OPTIONS = ("--task", "--paraphraser", "--paraphrases", "--system", "--save-dir", "--train-subset", "--valid-subset")


@dataclass(frozen=True)
class Paraphraser:
    """`paraphrasers/OPERATION.pt` of a set, with its log and a record of what it learnt from."""

    found: ParaphraseSet
    operation: str
    options: Options

    def path(self, suffix: str) -> Path:
        return self.found.folder / "paraphrasers" / f"{self.operation}.{suffix}"

    def _job(self) -> dict[str, Any]:
        corpus, splits = self.found.corpus, [split for split in ("train", "valid") if split in self.found.splits]
        lessons = [[entry.only(TEACHERS).text(self.operation) for entry in self.found.read(split)] for split in splits]
        tokens = [corpus.fingerprint("train"), corpus.manifest["files"][f"bin/dict.{corpus.source_lang}.txt"]]
        return {"settings": self.options.table(), "inputs": hash_value([lessons, tokens])}

    def is_trained(self, overwrite: bool) -> bool:
        """New paraphrases to learn from call for new training. Other options do only with `overwrite`."""
        job, remedy = self._job(), "emmt paraphrase generate ..."

        def stored() -> dict[str, Any] | None:
            if not self.path("json").exists():
                return None
            old = read_meta(self.path("json"), "paraphrases", remedy, [*job, "sha256"])
            return old if matches(self.path("pt"), old["sha256"]) else None

        return up_to_date(self.path("pt"), stored, **job, overwrite=overwrite, keep_both="give the same options")

    def train(self, threads: int | None) -> None:
        """Continues from the last checkpoint of a run that was stopped."""
        root, job, log = self.found.corpus.root, self._job(), self.path("log")
        log.parent.mkdir(exist_ok=True)
        with work_folder(root / f".generate-{self.found.name}-{self.operation}.partial", job) as work:
            arguments = self._arguments(work)
            logger.info(f"$ {shlex.join(['fairseq-train', *arguments])} >> {log}")
            launch.train(arguments, log, threads)
            if not (best := work / "checkpoint_best.pt").exists():
                raise InputError("fairseq-train kept no best checkpoint; --train must let it validate and save")
            sha256 = hash_file(best)
            best.replace(self.path("pt"))
            write_meta(self.path("json"), "paraphrases", {**job, "sha256": sha256})

    def _arguments(self, work: Path) -> list[str]:
        corpus = self.found.corpus
        own = ["--task", "multi_source_paraphrase", "--paraphraser", self.operation, "--paraphrases", self.found.name]
        own += ["-s", corpus.source_lang, "-t", corpus.target_lang, "--save-dir", str(work), "--no-epoch-checkpoints"]
        options = Options.parse("--log-format simple") | self.options | Options.parse(own)
        return launch.train_arguments(corpus.root / "bin", options)
