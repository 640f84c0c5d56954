"""Words to subwords, a joined dictionary and fairseq's own binaries."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import END_OF_SENTENCE
from fairseq_emmt.formats.files import atomic_write

MAX_VOCABULARY = 500_000
MAX_PIECES = 1023  # with `</s>`, fairseq's default number of positions


def parse_subwords(spec: str) -> tuple[str, int]:
    """`bpe:10000`, `unigram:3000` or `none`, as a kind and a size."""
    match = re.fullmatch(r"(bpe|unigram):(\d{1,9})|none", spec.strip().lower())
    if match is None or (match[2] and not 0 < int(match[2]) <= MAX_VOCABULARY):
        raise InputError(f"--subwords {spec}: give bpe:N, unigram:N or none, with N up to {MAX_VOCABULARY}")
    return (match[1], int(match[2])) if match[1] else ("none", 0)


class Vocabulary:
    """Subwords and a fairseq dictionary, learnt on the training text of both languages."""

    def __init__(self, sentences: Sequence[str], spec: str) -> None:
        from fairseq.data import Dictionary

        kind, size = parse_subwords(spec)
        self._model = None if kind == "none" else _learn(sentences, kind, size)
        counts: Counter[str] = Counter()
        for word, count in Counter(word for sentence in sentences for word in sentence.split()).items():
            for piece in self._pieces(word):
                counts[piece] += count
        if self._model is not None:
            # New text can need a piece that the training text only ever merges into a longer one.
            counts.update({self._model.id_to_piece(i): 0 for i in range(4, self._model.get_piece_size())})
        self.dictionary = Dictionary()
        for piece, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
            self.dictionary.add_symbol(piece, count)
        self._ids: dict[str, list[int]] = {}

    def _pieces(self, word: str) -> list[str]:
        return [word] if self._model is None else self._model.encode(word, out_type=str)

    def encode(self, sentence: str) -> list[list[int]]:
        """The token ids of each word."""
        words = sentence.split()
        for word in words:
            if word not in self._ids:
                self._ids[word] = [self.dictionary.index(piece) for piece in self._pieces(word)]
        return [self._ids[word] for word in words]

    def save(self, folder: Path, langs: Sequence[str]) -> None:
        for lang in langs:
            self.dictionary.save(str(folder / f"dict.{lang}.txt"))
        if self._model is not None:
            (folder / "spm.model").write_bytes(self._model.serialized_model_proto())

    def binarize(self, lines: Iterable[tuple[int, str]], origin: Path, prefix: Path) -> list[np.ndarray]:
        """Write numbered sentences to `prefix.bin` and `.idx`. Returns each one's word number a token."""
        import torch
        from fairseq.data import indexed_dataset

        builder = indexed_dataset.make_builder(f"{prefix}.bin", "mmap", len(self.dictionary))
        token_words = []
        for line, sentence in lines:
            words = self.encode(sentence)
            ids = [token for word in words for token in word]
            if len(ids) > MAX_PIECES:
                cause = f"{len(ids)} subwords, over the limit of {MAX_PIECES}; shorten or remove the pair"
                raise InputError.at(origin, line, cause)
            builder.add_item(torch.tensor([*ids, self.dictionary.eos()]))
            numbers = [number for number, word in enumerate(words) for _ in word]
            token_words.append(np.array([*numbers, END_OF_SENTENCE], np.int16))
        builder.finalize(f"{prefix}.idx")
        return token_words


def save_token_words(bin_folder: Path, split: str, token_words: list[np.ndarray]) -> None:
    """Store what `Corpus.token_words` reads, in a subfolder, since fairseq gives file names a meaning."""
    (bin_folder / "emmt").mkdir(exist_ok=True)
    with atomic_write(bin_folder / "emmt" / f"{split}.words.npy") as file:
        np.save(file, np.concatenate(token_words).astype("<i2"))


def _learn(sentences: Sequence[str], kind: str, size: int) -> Any:
    import sentencepiece

    needed = len({character for sentence in sentences for character in sentence} | {" "}) + 4
    if size < needed:
        raise InputError(f"--subwords {kind}:{size} is too small: this text's characters need {needed}")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type=kind,
        vocab_size=size,
        hard_vocab_limit=False,  # a small corpus gets the largest vocabulary that it can fill
        character_coverage=1.0,
        normalization_rule_name="identity",  # text must come back from subwords unchanged
        max_sentence_length=1 << 17,
        bos_id=0,  # fairseq's four symbols count towards the size
        pad_id=1,
        eos_id=2,
        unk_id=3,
        num_threads=1,  # the same model on every machine
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
