"""`emmt mask`: a copy of a corpus whose sources lack some words (Caglayan et al. 2019)."""

import logging
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt.core.quiet import quiet_fairseq
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.words import WordClass
from fairseq_emmt.formats.corpus import END_OF_SENTENCE, Corpus, binary_prefix
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.files import hash_value, link_or_copy, move_folder, work_folder, write_lines
from fairseq_emmt.formats.meta import write_meta
from fairseq_emmt.prepare.binarize import save_token_words
from fairseq_emmt.prepare.corpus_writer import write_corpus

logger = logging.getLogger(__name__)

MASK = "<unk>"  # in every dictionary, so the copy and the corpus can share checkpoints
_SETS = ("entities", "features")


@dataclass(frozen=True)
class Masked:
    masked: int
    words: int


def mask_corpus(
    corpus: Path | str, output: Path | str, words: str, *, entities: str | None = None, overwrite: bool = False
) -> dict[str, Masked]:
    """Write the copy, with one `MASK` for each chosen word, and return each split's counts.

    Word positions stay, so the entity and feature sets come along. A split that the entity set lacks is left out.
    """
    data, root = Corpus.open(corpus), Path(output)
    if root.resolve() == data.root.resolve():
        raise InputError(f"{root} is the corpus itself; name another folder with -o")
    for path in (root / kind / name for kind in _SETS for name in data.names(kind)):
        if os.path.lexists(path) and not any(path.rglob("meta.json")):
            raise InputError(f"{path} exists, and emmt did not make it; name another folder with -o")
    chosen = WordClass.open(data, words, entities)
    splits = [split for split in data.splits if split in ("train", "valid") or chosen.covers(split)]
    if left_out := [split for split in data.splits if split not in splits]:
        logger.warning(f"{', '.join(left_out)}: left out, for want of entities")
    positions = {split: chosen.positions(split) for split in splits}
    if not any(map(any, positions.values())):
        raise InputError(f"--words {chosen.name} would mask nothing in {data.root}")

    def fill(folder: Path) -> dict[str, Any]:
        (folder / "bin" / "emmt").mkdir(exist_ok=True)
        for name in data.manifest["files"]:
            if Path(name).name.split(".")[0] not in left_out:
                shutil.copyfile(data.checked(name), folder / name)
        with quiet_fairseq():
            for split in splits:
                _mask_split(data, split, positions[split], folder)
        return {"languages": data.manifest["languages"], "splits": {s: data.manifest["splits"][s] for s in splits}}

    masks = hash_value({split: [sorted(caption) for caption in captions] for split, captions in positions.items()})
    request = {
        "settings": {"mask": chosen.name},
        "inputs": {"corpus": hash_value(data.manifest["files"]), "masks": masks},
    }
    _copy_sets(data, write_corpus(root, (data.source_lang, data.target_lang), request, fill, overwrite), overwrite)
    return {
        split: Masked(sum(map(len, captions)), sum(map(len, data.words(split, data.source_lang))))
        for split, captions in positions.items()
    }


def _mask_split(corpus: Corpus, split: str, positions: list[frozenset[int]], folder: Path) -> None:
    import torch
    from fairseq.data import Dictionary, data_utils, indexed_dataset

    lang = corpus.source_lang
    sentences = corpus.sentences(split, lang)
    for line, chosen in enumerate(positions):
        spans = corpus.word_spans(sentences[line])
        for start, end in (spans[number] for number in sorted(chosen, reverse=True)):
            sentences[line] = sentences[line][:start] + MASK + sentences[line][end:]
    write_lines(folder / "text" / f"{split}.{lang}", sentences)

    token_words = corpus.token_words(split)
    dictionary = Dictionary.load(str(corpus.root / "bin" / f"dict.{lang}.txt"))
    prefix = f"bin/{binary_prefix(split, (lang, corpus.target_lang), lang)}"
    dataset = data_utils.load_indexed_dataset(str(corpus.root / prefix), dictionary)
    if getattr(dataset, "supports_prefetch", False):
        dataset.prefetch(range(len(dataset)))
    builder, kept_words = indexed_dataset.make_builder(str(folder / f"{prefix}.bin"), "mmap", len(dictionary)), []
    for caption, numbers in enumerate(np.split(token_words, np.flatnonzero(token_words == END_OF_SENTENCE)[:-1] + 1)):
        hidden = np.isin(numbers, list(positions[caption]))
        # One token for the whole word, since its number of pieces would give it away.
        kept = ~hidden | (np.diff(numbers, prepend=-2) != 0)
        builder.add_item(torch.from_numpy(np.where(hidden, dictionary.index(MASK), dataset[caption].numpy())[kept]))
        kept_words.append(numbers[kept])
    builder.finalize(str(folder / f"{prefix}.idx"))
    save_token_words(folder / "bin", split, kept_words)


def _copy_sets(corpus: Corpus, masked: Corpus, overwrite: bool) -> None:
    for kind in _SETS:
        for name in corpus.names(kind):
            if overwrite or name not in masked.names(kind):
                with work_folder(masked.root / f".mask-{kind}.partial", name) as work:
                    shutil.rmtree(work)  # what a killed try left may be linked to the corpus's own files
                    shutil.copytree(corpus.root / kind / name, work, copy_function=link_or_copy)
                    if kind == "entities":
                        _tie_entities(EntitySet.open(corpus, name), masked, work / "meta.json")
                    move_folder(work, masked.root / kind / name)


def _tie_entities(entities: EntitySet, masked: Corpus, path: Path) -> None:
    """Say that the entities describe the masked text, wherever they described the whole one."""
    splits = {
        split: {**entities.meta["splits"][split], "corpus": masked.fingerprint(split)}
        for split in masked.splits
        if entities.problem(split) is None
    }
    write_meta(path, "entities", {"settings": entities.meta["settings"], "splits": splits})
