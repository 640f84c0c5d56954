"""`emmt prepare` from text files, tables or a Multi30K checkout."""

import copy
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError, listed
from fairseq_emmt.formats.corpus import UNTRANSLATED, Corpus, binary_prefix
from fairseq_emmt.formats.files import hash_file
from fairseq_emmt.formats.words import TOKENIZERS, looks_tokenized
from fairseq_emmt.prepare.binarize import Vocabulary, parse_subwords, save_token_words
from fairseq_emmt.prepare.captions import MAX_WORDS, CaptionFiles, find_file, length_fault, read_pairs, refuse_reserved
from fairseq_emmt.prepare.corpus_writer import check_languages, check_split_name, write_corpus, write_split
from fairseq_emmt.prepare.holdout import hold_out, unseen, warn_of_overlap
from fairseq_emmt.prepare.start import own_vocabulary, public_name
from fairseq_emmt.prepare.wrong_language import refuse_wrong_languages

logger = logging.getLogger(__name__)

DEFAULT_SUBWORDS = "bpe:10000"

_MULTI30K_SPLITS = {
    "train": "train",
    "valid": "val",
    "test2016": "test_2016_flickr",
    "test2017": "test_2017_flickr",
    "mscoco": "test_2017_mscoco",
    "test2018": "test_2018_flickr",
}


def prepare(
    corpus: Path | str,
    source_lang: str,
    target_lang: str,
    *,
    train: Path | str,
    valid: Path | str | None = None,
    holdout: int | None = None,
    tests: Mapping[str, Path | str] | None = None,
    untranslated: Path | str | None = None,
    pretokenized: bool = False,
    tokenizer: str | None = None,
    lowercase: bool = False,
    columns: Sequence[str] | None = None,
    subwords: str = DEFAULT_SUBWORDS,
    pretrained: str | None = None,
    drop_bad_pairs: bool = False,
    overwrite: bool = False,
) -> Corpus:
    """Make a corpus folder. Each split is a table, or the prefix of `.LANG` and `.images` files.

    `untranslated` has the source language alone. `pretrained` is an export, or a public model by hub name or folder,
    whose subwords are taken in place of `subwords`.
    """
    langs = (source_lang, target_lang)
    check_languages(langs)
    if (valid is None) == (holdout is None):
        raise InputError("give either --valid DATA or --holdout N")
    if tokenizer is not None and (pretokenized or tokenizer not in TOKENIZERS):
        raise InputError(f"give either --pretokenized, or --tokenizer with one of: {', '.join(TOKENIZERS)}")
    for name in tests or {}:
        check_split_name(name)
        if name in ("train", "valid", UNTRANSLATED):
            raise InputError(f"a test set cannot be named {name!r}")
    data = {"train": train, "valid": valid, **(tests or {})}
    files = {split: CaptionFiles.find(Path(path), langs) for split, path in data.items() if path is not None}
    if pretrained and (pretokenized or lowercase or tokenizer not in (None, "lossless")):
        raise InputError(
            "--pretrained reads text as it was typed, so leave out --pretokenized, --tokenizer and --lowercase"
        )
    chosen = "lossless" if pretrained else "pretokenized" if pretokenized else tokenizer
    settings = {
        "tokenizers": [chosen] * 2 if chosen else _default_tokenizers(Path(corpus), langs),
        "lowercase": lowercase,
        "subwords": subwords,
        "holdout": holdout,
        "columns": list(columns) if columns else None,
        "drop_bad_pairs": drop_bad_pairs,
        **({"pretrained": pretrained} if pretrained else {}),
    }
    more = [] if untranslated is None else [CaptionFiles.find_untranslated(Path(untranslated), source_lang)]
    return _prepare(Path(corpus), langs, files, settings, overwrite, more)


def prepare_multi30k(
    corpus: Path | str,
    source_lang: str,
    target_lang: str,
    checkout: Path | str,
    *,
    subwords: str = DEFAULT_SUBWORDS,
    other_captions: bool = False,
    overwrite: bool = False,
) -> Corpus:
    """Make a corpus folder from a checkout of multi30k/dataset, with its tokenised text unchanged.

    `other_captions` adds each training image's other descriptions, from task 2, as untranslated captions.
    """
    langs = (source_lang, target_lang)
    check_languages(langs)
    folders = [Path(checkout, part) for part in ("data/task1", "task1", ".")]
    task = next((folder for folder in folders if (folder / "tok").is_dir()), None)
    if task is None:
        raise InputError(f"{checkout}: not a checkout of multi30k/dataset, which has data/task1/tok")
    files = {}
    for split, name in _MULTI30K_SPLITS.items():
        prefix = task / "tok" / f"{name}.lc.norm.tok"
        # Not every test set exists in every language.
        if split in ("train", "valid") or all(find_file(f"{prefix}.{lang}") for lang in langs):
            text = CaptionFiles.find(prefix, langs)
            files[split] = CaptionFiles(text.source, text.target, task / "image_splits" / f"{name}.txt")
    settings = {"tokenizers": ["moses", "moses"], "lowercase": True, "subwords": subwords, "multi30k": True}
    task2, more = task.resolve().with_name("task2"), []
    for number in range(1, 6) if other_captions else ():
        raw = CaptionFiles.find(task2 / "raw" / f"train.{number}", [source_lang] * 2).source
        more.append(CaptionFiles(raw, raw, task2 / "image_splits" / "train_images.txt"))
    return _prepare(Path(corpus), langs, files, settings, overwrite, more)


def _default_tokenizers(root: Path, langs: Sequence[str]) -> list[str]:
    """A corpus that is there keeps its own, on which its entities' word numbers and its models depend."""
    with suppress(InputError):
        corpus = Corpus.open(root)
        own = [corpus.language(lang)["tokenizer"] for lang in langs]
        if set(own) <= {"moses", "none"}:
            logger.info(f"{root} keeps its tokeniser, {' and '.join(dict.fromkeys(own))}; --tokenizer chooses another")
            return own
    return ["lossless"] * 2


def _prepare(
    root: Path,
    langs: Sequence[str],
    files: dict[str, CaptionFiles],
    settings: dict[str, Any],
    overwrite: bool,
    untranslated: Sequence[CaptionFiles] = (),
) -> Corpus:
    # Lossless pieces mark their spaces even if they are whole words.
    marked = parse_subwords(settings["subwords"])[0] != "none" or "lossless" in settings["tokenizers"]
    marks = "sentencepiece" if marked else "none"
    languages = {
        lang: {"tokenizer": tokenizer, "lowercase": settings["lowercase"], "subwords": marks}
        for lang, tokenizer in zip(langs, settings["tokenizers"], strict=True)
    }

    def fill(folder: Path) -> dict[str, Any]:
        public = None
        if vocabulary := own_vocabulary(settings.get("pretrained"), langs):
            languages.update({lang: tokenizer.settings for lang, tokenizer in vocabulary.tokenizers.items()})
        elif "pretrained" in settings:
            from fairseq_emmt.pretrained.public import PublicModel

            public = PublicModel(public_name(settings["pretrained"], langs))
            public.tokenizers(langs)  # refuses a language before the reading
        splits = {name: _Split(found, langs, settings, name == "train") for name, found in files.items()}
        if not settings.get("multi30k"):
            for split in splits.values():
                split.tokenize([Tokenizer(lang, entry) for lang, entry in languages.items()])
        if settings.get("holdout") is not None:
            train, valid = splits["train"], copy.copy(splits["train"])
            train.pairs, valid.pairs = hold_out(train.pairs, settings["holdout"])
            splits = {"train": train, "valid": valid} | splits
        training = splits["train"].sentences()
        if untranslated:
            splits[UNTRANSLATED] = _untranslated(
                untranslated, Tokenizer(langs[0], languages[langs[0]]), splits, settings
            )
            training[langs[0]] += [pair.source for pair in splits[UNTRANSLATED].pairs]
        if public is not None:
            vocabulary = Vocabulary.of_public(public, training)
        vocabulary = vocabulary or Vocabulary.learn(languages, training, settings["subwords"])
        vocabulary.save(folder / "bin")
        return {
            "languages": {lang: tokenizer.settings for lang, tokenizer in vocabulary.tokenizers.items()},
            "splits": {name: split.write(folder, name, vocabulary) for name, split in splits.items()},
        }

    inputs = {split: [hash_file(path) for path in found.paths] for split, found in files.items()}
    if untranslated:
        inputs[UNTRANSLATED] = [hash_file(path) for found in untranslated for path in found.paths]
    paths = [path for found in [*files.values(), *untranslated] for path in found.paths]
    corpus = write_corpus(root, langs, {"settings": settings, "inputs": inputs}, fill, overwrite, paths)
    warn_of_overlap(corpus)
    return corpus


class _Split:
    """A split's pairs on their way from the user's files to the corpus. Only those of `--train` may be dropped."""

    def __init__(self, files: CaptionFiles, langs: Sequence[str], settings: dict[str, Any], training: bool) -> None:
        self.pairs = read_pairs(files, langs, settings.get("columns"))
        self._langs, self._files, self.paths = langs, files, (files.source, files.target)
        self.input_rows = self.pairs[-1].row + 1
        self._drop = training and settings.get("drop_bad_pairs")
        self._advice = "mend it, or remove the pair"
        if training and "drop_bad_pairs" in settings:
            self._advice = "mend it, or drop such training pairs with --drop-bad-pairs"
        self._sift(lambda _, text: length_fault(text, MAX_WORDS if training else None))
        if not settings.get("multi30k"):
            refuse_wrong_languages(self.pairs, langs, self.paths)

    def sentences(self) -> dict[str, list[str]]:
        return {self._langs[0]: [p.source for p in self.pairs], self._langs[1]: [p.target for p in self.pairs]}

    def tokenize(self, tokenizers: Sequence[Tokenizer]) -> None:
        for path, tokenizer, sentences in zip(self.paths, tokenizers, self.sentences().values(), strict=False):
            _check_form(path, [pair.line for pair in self.pairs], sentences, tokenizer.settings["tokenizer"])
        source, target = (tokenizer.tokenize for tokenizer in tokenizers)
        progress = tqdm(self.pairs, "tokenise", unit="pair", delay=2)
        self.pairs = [pair._replace(source=source(pair.source), target=target(pair.target)) for pair in progress]
        refuse_reserved(self.pairs, self._files)  # lowercasing can turn a word into one

    def write(self, folder: Path, name: str, vocabulary: Vocabulary) -> dict[str, int]:
        """Write the text and the binaries, and return the split's entry in the manifest."""
        self._sift(vocabulary.length_fault)
        source_words, _ = (
            vocabulary.binarize(lang, sentences, folder / "bin" / binary_prefix(name, self._langs, lang))
            for lang, sentences in self.sentences().items()
        )
        save_token_words(folder / "bin", name, source_words)
        entry = write_split(folder, name, self._langs, self.pairs)
        if (rows := [pair.row for pair in self.pairs]) != list(range(self.input_rows)):
            np.save(folder / "bin" / "emmt" / f"{name}.rows.npy", np.array(rows, "<i8"))
            entry["input_rows"] = self.input_rows
        return entry

    def _sift(self, fault: Callable[[str, str], str | None]) -> None:
        """Refuse or drop each pair in which `fault`, given a language and a sentence, finds one."""
        dropped = {}  # by place, since pairs may share a line
        for number, pair in enumerate(self.pairs):
            for lang, path, text in zip(self._langs, self.paths, (pair.source, pair.target), strict=True):
                if cause := fault(lang, text):
                    if not self._drop:
                        raise InputError.at(path, pair.line, f"{cause}; {self._advice}")
                    dropped[number] = pair.line
        if dropped:
            lines = listed(list(dropped.values()))
            logger.warning(f"{self.paths[0]}: dropped {len(dropped)} empty or over-long pairs, at {lines}")
        self.pairs = [pair for number, pair in enumerate(self.pairs) if number not in dropped]
        if not self.pairs:
            raise InputError(f"{self.paths[0]}: no captions")


def _untranslated(
    files: Sequence[CaptionFiles], tokenizer: Tokenizer, splits: dict[str, _Split], settings: dict[str, Any]
) -> _Split:
    """The captions of all `files` that are fit to train on, each with an empty translation."""
    parts = [_Split(found, [tokenizer.lang] * 2, settings, training=True) for found in files]
    split, captions, rows = copy.copy(splits["train"]), [], 0
    for part in parts:
        part.tokenize([tokenizer] * 2)
        captions += [pair._replace(target="", row=rows + pair.row) for pair in part.pairs]
        rows += part.input_rows
    held_out = [pair for name, other in splits.items() if name != "train" for pair in other.pairs]
    split.pairs, split.input_rows, split.paths = unseen(captions, split.pairs, held_out), rows, parts[0].paths
    return split


def _check_form(path: Path, lines: list[int], sentences: list[str], tokenizer: str) -> None:
    """Catch text that another program has tokenised or split already."""
    marked = [line for line, text in zip(lines, sentences, strict=True) if re.search(r"\w@@ \w", text)]
    if 20 * len(marked) > len(lines):
        cause = 'the text holds subword-nmt\'s marks; remove each "@@ ", or adopt your binaries with --from-bin'
        if tokenizer != "pretokenized":
            raise InputError.at(path, marked[0], cause)
        logger.warning(InputError.at(path, marked[0], cause))
    elif tokenizer == "lossless" and looks_tokenized(sentences):
        logger.warning(f"{path}: the text looks tokenised, and translations will too; if it is, give --pretokenized")
