"""`emmt prepare` from text files, tables or a Multi30K checkout."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus, binary_prefix
from fairseq_emmt.formats.files import hash_file
from fairseq_emmt.prepare.binarize import Vocabulary, parse_subwords, save_token_words
from fairseq_emmt.prepare.captions import (
    CaptionFiles,
    Pair,
    find_file,
    hold_out,
    read_pairs,
    refuse_reserved,
    warn_of_overlap,
)
from fairseq_emmt.prepare.corpus_writer import check_languages, check_split_name, write_corpus, write_split
from fairseq_emmt.prepare.tokenize import TOKENIZERS, build_tokenizer, default_tokenizer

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
    pretokenized: bool = False,
    tokenizer: str | None = None,
    lowercase: bool = False,
    columns: Sequence[str] | None = None,
    subwords: str = DEFAULT_SUBWORDS,
    drop_bad_pairs: bool = False,
    overwrite: bool = False,
) -> Corpus:
    """Make a corpus folder. Each split is a table, or the prefix of `.LANG` and `.images` files."""
    langs = (source_lang, target_lang)
    check_languages(langs)
    if (valid is None) == (holdout is None):
        raise InputError("give either --valid DATA or --holdout N")
    if tokenizer is not None and (pretokenized or tokenizer not in TOKENIZERS):
        raise InputError(f"give either --pretokenized, or --tokenizer with one of: {', '.join(TOKENIZERS)}")
    for name in tests or {}:
        check_split_name(name)
        if name in ("train", "valid"):
            raise InputError(f"a test set cannot be named {name!r}")
    data = {"train": train, "valid": valid, **(tests or {})}
    files = {split: CaptionFiles.find(Path(path), langs) for split, path in data.items() if path is not None}
    tokenizers = ["pretokenized" if pretokenized else tokenizer or default_tokenizer(lang) for lang in langs]
    settings = {
        "tokenizers": tokenizers,
        "lowercase": lowercase,
        "subwords": subwords,
        "holdout": holdout,
        "columns": list(columns) if columns else None,
        "drop_bad_pairs": drop_bad_pairs,
    }
    return _prepare(Path(corpus), langs, files, settings, overwrite)


def prepare_multi30k(
    corpus: Path | str,
    source_lang: str,
    target_lang: str,
    checkout: Path | str,
    *,
    subwords: str = DEFAULT_SUBWORDS,
    overwrite: bool = False,
) -> Corpus:
    """Make a corpus folder from a checkout of multi30k/dataset, with its tokenised text unchanged."""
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
    return _prepare(Path(corpus), langs, files, settings, overwrite)


def _prepare(
    root: Path, langs: Sequence[str], files: dict[str, CaptionFiles], settings: dict[str, Any], overwrite: bool
) -> Corpus:
    marks = "none" if parse_subwords(settings["subwords"])[0] == "none" else "sentencepiece"
    drop_bad = settings.get("drop_bad_pairs", False)
    splits = {
        split: read_pairs(found, langs, settings.get("columns"), drop_bad and split == "train")
        for split, found in files.items()
    }
    inputs = {split: [hash_file(path) for path in found.paths] for split, found in files.items()}
    if settings.get("holdout") is not None:
        train, valid = hold_out(splits.pop("train"), settings["holdout"])
        splits, files = {"train": train, "valid": valid, **splits}, {"valid": files["train"], **files}

    def fill(folder: Path) -> dict[str, Any]:
        words = splits if settings.get("multi30k") else _tokenize(splits, files, langs, settings)
        sentences = [text for pair in words["train"] for text in (pair.source, pair.target)]
        vocabulary = Vocabulary(sentences, settings["subwords"])
        vocabulary.save(folder / "bin", langs)
        for split, pairs in words.items():
            source, target = (folder / "bin" / binary_prefix(split, langs, lang) for lang in langs)
            token_words = vocabulary.binarize(((p.line, p.source) for p in pairs), files[split].source, source)
            vocabulary.binarize(((p.line, p.target) for p in pairs), files[split].target, target)
            save_token_words(folder / "bin", split, token_words)
        return {
            "languages": {
                lang: {"tokenizer": tokenizer, "lowercase": settings["lowercase"], "subwords": marks}
                for lang, tokenizer in zip(langs, settings["tokenizers"], strict=True)
            },
            "splits": {split: write_split(folder, split, langs, pairs) for split, pairs in words.items()},
        }

    corpus = write_corpus(root, langs, {"settings": settings, "inputs": inputs}, fill, overwrite)
    warn_of_overlap(splits)
    return corpus


def _tokenize(
    splits: dict[str, list[Pair]], files: dict[str, CaptionFiles], langs: Sequence[str], settings: dict[str, Any]
) -> dict[str, list[Pair]]:
    source, target = (
        build_tokenizer(lang, tokenizer, settings["lowercase"])
        for lang, tokenizer in zip(langs, settings["tokenizers"], strict=True)
    )
    words: dict[str, list[Pair]] = {split: [] for split in splits}
    for split, pairs in splits.items():
        for pair in tqdm(pairs, f"tokenise {split}", unit="pair", delay=2):
            pair = pair._replace(source=source(pair.source), target=target(pair.target))
            # Tokenising drops control characters, and lowercasing can turn a word into a reserved symbol.
            for path, text in ((files[split].source, pair.source), (files[split].target, pair.target)):
                if not text:
                    raise InputError.at(path, pair.line, "empty caption: it holds only control characters")
                refuse_reserved(text, path, pair.line)
            words[split].append(pair)
    return words
