"""Words to subwords, a joined dictionary and fairseq's own binaries."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fairseq_emmt.core.tokenizer import Tokenizer, model_file
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import END_OF_SENTENCE
from fairseq_emmt.formats.files import atomic_write
from fairseq_emmt.formats.words import mark_atoms

if TYPE_CHECKING:
    from fairseq_emmt.pretrained.public import PublicModel

logger = logging.getLogger(__name__)

MAX_VOCABULARY = 500_000
MAX_PIECES = 1023  # with `</s>`, fairseq's default number of positions

_BOUNDARY = "\x1f"  # white space to Python, so no stored sentence holds it


def parse_subwords(spec: str) -> tuple[str, int]:
    """`bpe:10000`, `unigram:3000` or `none`, as a kind and a size."""
    match = re.fullmatch(r"(bpe|unigram):(\d{1,9})|none", spec.strip().lower())
    if match is None or (match[2] and not 0 < int(match[2]) <= MAX_VOCABULARY):
        raise InputError(f"--subwords {spec}: give bpe:N, unigram:N or none, with N up to {MAX_VOCABULARY}")
    return (match[1], int(match[2])) if match[1] else ("none", 0)


class Vocabulary:
    """A tokeniser for each language, over one subword model and one fairseq dictionary."""

    def __init__(self, tokenizers: Iterable[Tokenizer], dictionary: Any) -> None:
        self.tokenizers, self.dictionary = {tokenizer.lang: tokenizer for tokenizer in tokenizers}, dictionary

    @classmethod
    def learn(cls, languages: Mapping[str, Any], training: Mapping[str, Sequence[str]], spec: str) -> "Vocabulary":
        """`languages` is the manifest's entry of that name, and `training` holds each language's sentences."""
        from fairseq.data import Dictionary

        kind, size = parse_subwords(spec)
        sentences = [sentence for pair in zip_longest(*training.values()) for sentence in pair if sentence]
        lossless = any(settings["tokenizer"] == "lossless" for settings in languages.values())
        model = None if kind == "none" else _learn(sentences, kind, size, lossless)
        saved = None if model is None else model.serialized_model_proto()
        vocabulary = cls((Tokenizer(lang, settings, saved) for lang, settings in languages.items()), Dictionary())
        counts: Counter[str] = Counter()
        for lang, lines in training.items():
            for sentence in lines:
                counts.update(vocabulary.tokenizers[lang].segment(sentence).pieces)
        if model is not None:
            # New text can need a piece that the training text only ever merges into a longer one.
            counts.update({model.id_to_piece(i): 0 for i in range(4, model.get_piece_size())})
        for piece, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
            vocabulary.dictionary.add_symbol(piece, count)
        return vocabulary

    @classmethod
    def of_public(cls, public: "PublicModel", training: Mapping[str, Sequence[str]]) -> "Vocabulary":
        """The model's own, with the characters that it lacks for `training`, the source's and the target's text."""
        if letters := public.learn_letters(list(training), list(training.values())):
            shown = " ".join(letters[:40]) + " ..." * (len(letters) > 40)
            logger.info(f"{public.name} lacks {len(letters)} characters, and is given them: {shown}")
        vocabulary = cls(public.tokenizers(list(training)), words := public.dictionary())
        for lang, sentences in training.items():
            segment = vocabulary.tokenizers[lang].segment
            if unknown := [text for text in sentences if words.unk() in map(words.index, segment(text).pieces)]:
                logger.warning(f"{public.name} reads <unk> in {len(unknown)} captions, such as: {unknown[0]}")
        return vocabulary

    def save(self, folder: Path) -> None:
        for lang, tokenizer in self.tokenizers.items():
            self.dictionary.save(str(folder / f"dict.{lang}.txt"))
            if tokenizer.model is not None:
                (folder / str(model_file(tokenizer.settings))).write_bytes(tokenizer.model)

    def length_fault(self, lang: str, sentence: str) -> str | None:
        # A piece is at least a byte, so most sentences need no counting.
        count = len(self.tokenizers[lang].segment(sentence).pieces) if len(sentence.encode()) >= MAX_PIECES else 0
        return f"{count} subwords, over the limit of {MAX_PIECES}" if count > MAX_PIECES else None

    def binarize(self, lang: str, sentences: Iterable[str], prefix: Path) -> list[np.ndarray]:
        """Write `prefix.bin` and `.idx`. Returns each sentence's word number for each token."""
        import torch
        from fairseq.data import indexed_dataset

        builder = indexed_dataset.make_builder(f"{prefix}.bin", "mmap", len(self.dictionary))
        token_words = []
        for pieces, numbers in map(self.tokenizers[lang].segment, sentences):
            builder.add_item(torch.tensor([*map(self.dictionary.index, pieces), self.dictionary.eos()]))
            token_words.append(np.array([*numbers, END_OF_SENTENCE], np.int16))
        builder.finalize(f"{prefix}.idx")
        return token_words


def save_token_words(bin_folder: Path, split: str, token_words: list[np.ndarray]) -> None:
    """Store what `Corpus.token_words` reads, in a subfolder, since fairseq gives file names a meaning."""
    (bin_folder / "emmt").mkdir(exist_ok=True)
    with atomic_write(bin_folder / "emmt" / f"{split}.words.npy") as file:
        np.save(file, np.concatenate(token_words).astype("<i2"))


def _learn(sentences: Sequence[str], kind: str, size: int, lossless: bool) -> Any:
    import sentencepiece

    needed = len({character for sentence in sentences for character in sentence} | {" "}) + 4
    if size < needed:
        raise InputError(f"--subwords {kind}:{size} is too small: this text's characters need {needed}")
    model, options = io.BytesIO(), dict[str, Any]()
    if lossless:
        options = {"byte_fallback": True, "pretokenization_delimiter": _BOUNDARY}
        sentences, size = [mark_atoms(sentence, _BOUNDARY) for sentence in sentences], size + 256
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
        **options,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
