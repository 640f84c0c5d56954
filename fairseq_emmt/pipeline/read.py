"""The first stage: the user's files as a corpus, with the held-out pairs set aside."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.pipeline import sizing
from fairseq_emmt.pipeline.run import Stage, Work, announce
from fairseq_emmt.prepare.holdout import overlap
from fairseq_emmt.prepare.text import prepare

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Read(Stage):
    """Its result counts the pairs `left_out`, by reason, and the held-out ones that `overlap` with training."""

    name, doing = "corpus", "to read"

    def corpus(self, work: Work) -> Corpus:
        return Corpus.open(work.folder(self))

    def valid(self, work: Work, langs: Sequence[str]) -> list[list[str]]:
        """The held-out sources, and their references."""
        return [self.corpus(work).sentences("valid", lang) for lang in langs]

    def start(self) -> list[Any]:
        """Among the `inputs`. A corpus records where a public model lies, so that counts as well as its content."""
        return [self.request.start, self.request.pretrained and str(Path(self.request.pretrained).resolve())]

    def inputs(self, work: Work) -> Any:
        return [self.request.hashes, self.request.langs, *self.start(), self._options()]

    def _options(self) -> dict[str, Any]:
        request, pairs = self.request, self.request.counts["train"]
        chooses = request.valid is None and request.holdout is None
        return {
            "holdout": sizing.holdout(pairs) if chooses else request.holdout,
            "columns": list(request.columns) or None,
            "drop_bad_pairs": request.drop_bad_pairs,
            **({"pretrained": request.pretrained} if request.pretrained else {"subwords": sizing.subwords(pairs)}),
        }

    def make(self, folder: Path, work: Work) -> Any:
        request, (source, target) = self.request, self.request.langs
        options: dict[str, Any] = {"train": request.data, "valid": request.valid, "untranslated": request.untranslated}
        options |= self._options()
        announce("emmt prepare corpus", source_lang=source, target_lang=target, **options)
        corpus = prepare(folder, source, target, **options)
        if not (request.images or request.untranslated_target or request.teacher) and any(corpus.images("train")):
            logger.warning("the table names images, and without --images the model learns from the text alone")
        if not (request.pretrained or request.teacher):
            logger.warning("training from nothing; a public model, with --pretrained NAME, will probably do better")
        kept = sum(corpus.manifest["splits"][split]["captions"] for split in ("train", "valid"))
        dropped = sum(request.counts.values()) - kept
        left_out = {"empty or over-long": dropped, "unequal in paragraphs": sum(map(request.unmatched, request.counts))}
        return {"left_out": left_out, "overlap": overlap(corpus, ["valid"])["valid"]}
