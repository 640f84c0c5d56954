"""A checkpoint made ready to translate. One that does not carry its dictionaries and tokenisers needs its corpus."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data.data_utils import load_indexed_dataset

from fairseq_emmt import register
from fairseq_emmt.core.checkpoint import Checkpoint, Side
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import fits_dictionaries, record_of, refuse_untrained
from fairseq_emmt.formats.corpus import MANIFEST, Corpus, binary_prefix
from fairseq_emmt.formats.fusion import fusion_of
from fairseq_emmt.formats.plans import PLAN
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.translate.locate import find_checkpoint

logger = logging.getLogger(__name__)


class Trained:
    """`tokenizers` and `dictionaries` are the source's and the target's. `terms` are an export's glossary."""

    terms: Sequence[tuple[str, str]] = ()

    def __init__(
        self, path: Path | str, corpus: Path | str | None = None, subword_model: Path | str | None = None
    ) -> None:
        """`path` is a checkpoint or a run folder."""
        path = find_checkpoint(Path(path))
        register()
        self._checkpoint = checkpoint = Checkpoint(path)
        self.path, self.args, self._given_corpus = path, checkpoint.args, corpus
        refuse_untrained(path, self.args)
        if broken := next((name for name, value in checkpoint.weights.items() if not value.isfinite().all()), None):
            raise InputError(
                f"{path}: training diverged, and left NaN or infinity in {broken}; "
                "use an earlier checkpoint, or train again with a lower --lr"
            )
        sides = checkpoint.sides if checkpoint.sides and corpus is None else self._sides_in(self.corpus)
        self.tokenizers, self.dictionaries = [side.tokenizer for side in sides], [side.dictionary() for side in sides]
        self.source_lang, self.target_lang = (tokenizer.lang for tokenizer in self.tokenizers)
        self.model = checkpoint.translator(self.dictionaries)
        if subword_model is not None:
            self._use_subword_model(Path(subword_model))
        self.tokenizers[0].segment("")  # refuses now if its subword model is missing

    @property
    def max_positions(self) -> list[int]:
        """The longest source and output, in pieces with `</s>`."""
        return [int(limit) for limit in self.model.max_positions()]

    @property
    def carrying(self) -> str | None:
        """How numbers and names reach its output: it was `taught` placeholders, is a `public` model, or neither."""
        taught = (record_of(self.args) or {"data": {}})["data"].get("stand_ins")
        return "taught" if taught else "public" if self.args.arch == "emmt_pretrained" else None

    @cached_property
    def corpus(self) -> Corpus:
        """The one that was given, or else the one of training. It is looked for only when it is needed."""
        if self._given_corpus is not None:
            root = Path(self._given_corpus)  # users who know fairseq will name the `bin` folder
            return Corpus.open(root.parent if root.name == "bin" and not (root / MANIFEST).exists() else root)
        for root in self._corpus_places():
            if (root / MANIFEST).is_file():
                try:
                    self._sides_in(corpus := Corpus.open(root))
                    return corpus
                except InputError as error:
                    logger.warning(f"passed over {root}: {error}")
        raise InputError(
            f"{self.path} was trained on {self._checkpoint.task.get('data')}, and no corpus with its dictionaries is "
            "there now; name the folder with --corpus. `emmt prepare --from-bin` makes one from stock binaries"
        )

    def validation_pairs(self) -> list[tuple[str, str]]:
        """Empty if the corpus is gone, or its text cannot be split into this model's subwords."""
        with suppress(InputError):
            if "valid" in self.corpus.splits and not any(one.lacks_model for one in self.tokenizers):
                return list(zip(*(self.corpus.sentences("valid", one.lang) for one in self.tokenizers), strict=True))
        return []

    def picture_reader(self, device: str = "cpu") -> Any:
        """None for a model that translates without images."""
        if not ((fusion := fusion_of(self.args)) and fusion.needs_image):
            return None
        from fairseq_emmt.translate.pictures import PictureReader

        return PictureReader(self.path, self.tokenizers[0], fusion, device)

    def token_ids(self, split: str, lang: str, limit: int) -> list[np.ndarray]:
        """The first `limit` sentences of one side of a split, without `</s>`."""
        self.corpus.check_binaries(split)
        prefix = binary_prefix(split, (self.corpus.source_lang, self.corpus.target_lang), lang)
        rows = load_indexed_dataset(str(self.corpus.root / "bin" / prefix))
        lines = range(min(limit, len(rows)))
        if getattr(rows, "supports_prefetch", False):
            rows.prefetch(lines)
        return [rows[line].numpy()[:-1] for line in lines]

    def _corpus_places(self) -> Iterator[Path]:
        for folder in self.path.resolve().parents[3:4]:  # EXPERIMENT/SYSTEM/seedN/checkpoints/FILE
            if (folder / PLAN).is_file() and (known := Runs.open(folder).corpus()):
                yield known.root
        yield from (folder.parent for folder in self._checkpoint.data_folders())

    def _sides_in(self, corpus: Corpus) -> list[Side]:
        sides = [Side.of(corpus, lang) for lang in self._checkpoint.languages((corpus.source_lang, corpus.target_lang))]
        if not fits_dictionaries(self.args, [side.dictionary() for side in sides]):
            raise InputError(
                f"{self.path} was trained with other dictionaries than {corpus.root} has; give its own --corpus"
            )
        return sides

    def _use_subword_model(self, path: Path) -> None:
        """Another corpus's model would run without a fault, and translate badly, so compare it with the binaries."""
        settings = self.tokenizers[0].settings
        if settings["subwords"] == "none":
            raise InputError(f"--subword-model: {self.path} reads whole words")
        self.tokenizers[0] = tokenizer = Tokenizer(self.source_lang, settings, path.read_bytes(), path)
        try:
            corpus = self.corpus
        except InputError:
            logger.warning(f"{path} cannot be checked without the corpus; if you still have that, give --corpus")
            return
        rows, index = self.token_ids("train", self.source_lang, 200), self.dictionaries[0].index
        pairs = zip(corpus.sentences("train", self.source_lang), rows, strict=False)
        same = sum([*map(index, tokenizer.segment(sentence).pieces)] == row.tolist() for sentence, row in pairs)
        if 2 * same < len(rows):
            raise InputError(
                f"{path} splits only {same} of {len(rows)} training sentences as "
                f"{corpus.root} has them; give the subword model that made its binaries"
            )
