"""`emmt prepare --from-bin`: a folder that stock fairseq-preprocess made, with its token ids kept."""

import itertools
import logging
import shutil
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt.core.tokenizer import SPACE, Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import END_OF_SENTENCE, Corpus, binary_prefix
from fairseq_emmt.formats.files import hash_file
from fairseq_emmt.formats.text import read_lines
from fairseq_emmt.prepare.binarize import save_token_words
from fairseq_emmt.prepare.captions import Pair, read_image_list
from fairseq_emmt.prepare.corpus_writer import check_languages, check_split_name, write_corpus, write_split
from fairseq_emmt.prepare.holdout import warn_of_overlap

logger = logging.getLogger(__name__)


def adopt_binaries(
    corpus: Path | str,
    source_lang: str,
    target_lang: str,
    binaries: Path | str,
    *,
    image_lists: Mapping[str, Path | str] | None = None,
    tokenizer: str | None = None,
    lowercase: bool = False,
    overwrite: bool = False,
) -> Corpus:
    """Copy dictionaries and binaries unchanged into a corpus folder, and rebuild the words from them.

    `tokenizer` and `lowercase` change nothing: they record how the text was treated before it was binarised.
    """
    langs, root, origin = (source_lang, target_lang), Path(corpus), Path(binaries)
    check_languages(langs)
    if tokenizer == "lossless":
        raise InputError("--from-bin cannot make binaries lossless; for untokenised text, give --tokenizer none")
    prefixes = _find_splits(origin, langs)
    lists = {split: Path(path) for split, path in (image_lists or {}).items()}
    for split in lists.keys() - prefixes.keys():
        raise InputError(f"--image-list: {origin} has no split {split!r}; it has {', '.join(prefixes)}")
    copies = {f"dict.{lang}.txt": origin / f"dict.{lang}.txt" for lang in langs}
    for split, sides in prefixes.items():
        for lang, prefix in zip(langs, sides, strict=True):
            copies |= {f"{binary_prefix(split, langs, lang)}.{s}": Path(f"{prefix}.{s}") for s in ("bin", "idx")}
    inputs = copies | {f"{split}.images": path for split, path in lists.items()}
    for path in inputs.values():
        if not path.is_file():
            raise InputError(f"{path} does not exist")

    treatment = {"tokenizer": tokenizer or "pretokenized", "lowercase": lowercase}

    def fill(folder: Path) -> dict[str, Any]:
        readers = [_Reader(origin / f"dict.{lang}.txt") for lang in langs]
        splits = {}
        for split, (source, target) in prefixes.items():
            sources, token_words = readers[0].read(source)
            targets, _ = readers[1].read(target)
            if len(sources) != len(targets):
                raise InputError(f"{source}.bin has {len(sources)} lines but {target}.bin has {len(targets)}")
            images: Sequence[str | None] = [None] * len(sources)
            if split in lists:
                images = read_image_list(lists[split], len(sources), Path(f"{source}.bin"))
            pairs = [Pair(n, *row) for n, row in enumerate(zip(sources, targets, images, strict=True), 1)]
            splits[split] = write_split(folder, split, langs, pairs)
            save_token_words(folder / "bin", split, token_words)
        for name, path in copies.items():
            shutil.copyfile(path, folder / "bin" / name)
        languages = {lang: {**treatment, "subwords": reader.marks} for lang, reader in zip(langs, readers, strict=True)}
        return {"languages": languages, "splits": splits}

    hashes = {name: hash_file(path) for name, path in inputs.items()}
    request = {"settings": {"from_bin": True, **treatment}, "inputs": hashes}
    adopted = write_corpus(root, langs, request, fill, overwrite, inputs.values())
    warn_of_overlap(adopted)
    return adopted


def _find_splits(folder: Path, langs: Sequence[str]) -> dict[str, list[Path]]:
    """Each split's source and target prefix. Like fairseq, this accepts the pair in either order."""
    splits = {}
    for pair in (langs[::-1], langs):
        for index in sorted(folder.glob(binary_prefix("*", pair, langs[0]) + ".idx")):
            split = index.name.split(".")[0]
            check_split_name(split)
            sides = [folder / binary_prefix(split, pair, lang) for lang in langs]
            if Path(f"{sides[1]}.idx").exists():
                splits[split] = sides
            else:
                logger.warning(f"{split}: skipped, since it has no {langs[1]} side")
    if "train" not in splits:
        raise InputError(f"{folder}: no {binary_prefix('train', langs, '*')}.idx from fairseq-preprocess")
    return dict(sorted(splits.items(), key=lambda item: (item[0] != "train", item[0] != "valid")))


class _Reader:
    """Turns one language's token ids back into words."""

    def __init__(self, path: Path) -> None:
        from fairseq.data import Dictionary

        read_lines(path)  # for its messages about encodings
        try:
            self.dictionary = Dictionary.load(str(path))
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{path}: not a fairseq dictionary ({error})") from None
        self.path = path
        symbols = self.dictionary.symbols
        marked = {
            "none": 0,
            "sentencepiece": sum(symbol.startswith(SPACE) for symbol in symbols),
            "subword_nmt": sum(symbol.endswith("@@") and len(symbol) > 2 for symbol in symbols),
        }
        self.marks = max(marked, key=marked.__getitem__)
        self._merge = Tokenizer("", {"tokenizer": "pretokenized", "subwords": self.marks}).merge

    def read(self, prefix: Path) -> tuple[list[str], list[np.ndarray]]:
        """Each sentence's words, and the word number of each of its tokens."""
        from fairseq.data.data_utils import load_indexed_dataset

        sentences, token_words, unknown = [], [], 0
        try:
            dataset = load_indexed_dataset(str(prefix), self.dictionary)
            if getattr(dataset, "supports_prefetch", False):
                dataset.prefetch(range(len(dataset)))
            rows = [dataset[i].tolist() for i in range(len(dataset))]
        except (ValueError, TypeError, AssertionError, struct.error):
            raise InputError(f"{prefix}.bin or its .idx is damaged, or not from fairseq-preprocess") from None
        for line, ids in enumerate(rows, 1):
            if ids[-1:] != [self.dictionary.eos()] or max(ids) >= len(self.dictionary):
                raise InputError.at(f"{prefix}.bin", line, f"these token ids do not fit {self.path}")
            unknown += self.dictionary.unk() in ids
            pieces = [self.dictionary[token] for token in ids[:-1]]
            sentences.append(self._merge(pieces))
            token_words.append(np.array([*self._word_numbers(pieces), END_OF_SENTENCE], np.int16))
        if unknown:
            logger.warning(
                f"{prefix}.bin: {unknown} sentences hold <unk>, and so will their rebuilt text; "
                "score against your own reference file"
            )
        return sentences, token_words

    def _word_numbers(self, pieces: list[str]) -> list[int]:
        numbers = [0] * len(pieces)
        for n, (before, piece) in enumerate(itertools.pairwise(pieces), 1):
            if self.marks == "sentencepiece":
                starts = piece.startswith(SPACE) and before != SPACE
            else:
                starts = not (self.marks == "subword_nmt" and before.endswith("@@"))
            numbers[n] = numbers[n - 1] + starts
        return numbers
