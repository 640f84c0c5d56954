"""One language's text on its way to a model and back. It needs neither torch nor fairseq.

raw text  --tokenize-->  the form that a corpus stores  --segment-->  pieces
raw text  <-detokenize-  the form that a corpus stores  <---merge---  pieces
"""

import io
import itertools
import unicodedata
import zipfile
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import regex

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus, base_language
from fairseq_emmt.formats.exports import SUBWORD_FILES
from fairseq_emmt.formats.text import decode_lines, squeeze
from fairseq_emmt.formats.words import is_tokenized, split_words, word_spans

SPACE = "▁"  # SentencePiece's mark, before a piece that follows a space

PLACEHOLDERS = "\x01\x02\x03\x04"  # no text keeps these, and lossless subwords have a byte piece for each

# Typed by a user these are text, and must not act as the symbols of fairseq and CTranslate2.
_SYMBOLS = frozenset({"<s>", "</s>", "<pad>", "<blank>"})
_BYTE = regex.compile(r"<0x([0-9A-F]{2})>")
_CACHED_CHUNKS = 1 << 18

_ZERO_WIDTH = "\u061c\u180e\u200b\u200c\u200d\u200e\u200f"
_LIGATURE = regex.compile("[\ufb00-\ufb06\ufb13-\ufb17]")
_INVISIBLE = regex.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u2060-\u2064\ufeff]")
_RIGHT_TO_LEFT = regex.compile(r"[[\p{Bidi_Class=R}\p{Bidi_Class=AL}]&&\p{L}]", regex.V1)
_DIRECTION = regex.compile(r"\p{Bidi_Control}")
# Thai, Khmer, Lao and Burmese part their words with zero-width spaces.
_IDLE_SPACE = regex.compile(r"(?<![\p{Line_Break=SA}\u200b])\u200b++(?!\p{Line_Break=SA})")
# Joiners spell Persian and Indic words and emoji. Among Latin letters they only steer a font.
_IDLE_JOINER = regex.compile(r"(?<![^\p{Latin} ])[\u200c\u200d]++(?![^\p{Latin} ])")


def normalize(text: str) -> str:
    """Text as it would be typed: NFC, single spaces, no ligatures, and nothing invisible that means nothing."""
    text = _INVISIBLE.sub("", text)
    if text.isascii():
        return squeeze(text)
    text = _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text.replace(SPACE, " "))
    if not _RIGHT_TO_LEFT.search(text):
        text = _DIRECTION.sub("", text)
    return squeeze(_IDLE_JOINER.sub("", _tidy(_IDLE_SPACE.sub("", text))))


def _tidy(text: str) -> str:
    return squeeze(unicodedata.normalize("NFC", text.replace("\ufeff", "")))


class Segmented(NamedTuple):
    pieces: list[str]
    word_numbers: list[int]  # for each piece, its word's place in the sentence, from 0


class Tokenizer:
    """`settings` is a corpus's entry for `lang`, and `model` the content of its subword model's file.

    `origin` names that file in messages.
    """

    def __init__(
        self, lang: str, settings: Mapping[str, Any], model: bytes | None = None, origin: object = "the subword model"
    ) -> None:
        self.lang, self.settings, self.model = lang, dict(settings), model
        self._kind: str = settings["tokenizer"]
        self._marks: str = settings["subwords"]
        self._subwords: Any = None
        if model is not None:
            public = settings.get("pretrained")
            self._subwords = _load_public(model, public["file"]) if public else _LOADERS[self._marks](model, origin)
        self._chunks: dict[str, tuple[list[str], list[int], int]] = {}

    @classmethod
    def of(cls, corpus: Corpus, lang: str, subword_model: Path | str | None = None) -> "Tokenizer":
        """`subword_model` is for a corpus that was made from binaries, and so has none of its own."""
        settings = corpus.language(lang)
        if subword_model is not None:
            path = Path(subword_model)
        elif f"bin/{model_file(settings)}" in corpus.manifest["files"]:
            path = corpus.checked(f"bin/{model_file(settings)}")
        else:
            return cls(lang, settings)
        return cls(lang, settings, None if settings["subwords"] == "none" else path.read_bytes(), path)

    def state(self) -> dict[str, Any]:
        """Plain values, from which `Tokenizer(**state)` builds this one again."""
        return {"lang": self.lang, "settings": dict(self.settings), "model": self.model}

    @property
    def tokenized(self) -> bool:
        """Whether the stored form has spaces around its punctuation."""
        return is_tokenized(self._kind)

    @property
    def lacks_model(self) -> bool:
        """Whether `segment` cannot work. Lossless text needs no model, since its pieces can be whole words."""
        return self.model is None and self._marks != "none" and self._kind != "lossless"

    def encode(self, raw: str) -> list[str]:
        return self.pieces(self.tokenize(raw))

    def decode(self, pieces: Sequence[str]) -> str:
        return self.detokenize(self.merge(pieces))

    def tokenize(self, raw: str) -> str:
        text = _tidy(raw) if self._kind == "pretokenized" else normalize(raw)
        if self.settings["lowercase"]:
            text = text.lower()
        if self._kind == "moses":  # as Multi30K's text was made
            punctuation, moses, _ = self._moses
            text = squeeze(moses.tokenize(punctuation.normalize(text), return_str=True))
        return text

    def invisible_spaces(self) -> set[str]:
        """The invisible characters that a public model reads as spaces, as most do the zero-width non-joiner."""
        if "pretrained" not in self.settings or self._subwords is None:
            return set()
        return {c for c in _ZERO_WIDTH if self._subwords.normalize(f"a{c}b").replace(SPACE, " ").strip() == "a b"}

    def detokenize(self, text: str) -> str:
        """Only Moses has anything to undo, and it guesses where the spaces were. Letter case is not restored."""
        return squeeze(self._moses[2].detokenize(text.split()) if self._kind == "moses" else text)

    def words(self, text: str) -> list[str]:
        return split_words(text, self._kind)

    def word_spans(self, text: str) -> list[tuple[int, int]]:
        return word_spans(text, self._kind)

    def segment(self, text: str) -> Segmented:
        pieces: list[str] = []
        numbers: list[int] = []
        first = 0
        for own_pieces, own_numbers, words in self._segment_chunks(text):
            pieces += own_pieces
            numbers += [first + number for number in own_numbers]
            first += words
        return Segmented(pieces, numbers)

    def pieces(self, text: str) -> list[str]:
        """Those of `segment`, in half the time."""
        return [piece for own, _, _ in self._segment_chunks(text) for piece in own]

    def merge(self, pieces: Sequence[str]) -> str:
        if "<s>" in pieces:  # as fairseq prints them
            pieces = [piece for piece in pieces if piece != "<s>"]
        if self._marks == "sentencepiece":
            if "<0x" not in (text := "".join(pieces)):
                return squeeze(text.replace(SPACE, " "))
            return squeeze(b"".join(map(_bytes_of, pieces)).decode(errors="replace"))
        text = " ".join([*pieces, ""])
        return squeeze(text.replace("@@ ", "") if self._marks == "subword_nmt" else text)

    def _segment_chunks(self, text: str) -> list[tuple[list[str], list[int], int]]:
        if self.lacks_model:
            kind = "SentencePiece model" if self._marks == "sentencepiece" else "subword-nmt codes"
            raise InputError(f"the corpus was made from binaries, so give the {kind} that made them: --subword-model")
        return [self._chunks.get(chunk) or self._segment_chunk(chunk) for chunk in _tidy(text).split()]

    def _segment_chunk(self, chunk: str) -> tuple[list[str], list[int], int]:
        """The pieces of what stands between two spaces, their word numbers, and the count of its words."""
        words = self.words(chunk)
        if self._subwords is None:
            pieces = [SPACE * (self._marks == "sentencepiece") + words[0], *words[1:]]
        elif self._marks == "sentencepiece":
            pieces = self._subwords.encode(chunk, out_type=str)
        else:
            pieces = self._subwords.segment_tokens([chunk])
        numbers = [0] * len(pieces)
        if len(words) > 1:
            # A piece belongs to the word that holds its first byte. The first piece begins with the space, at -1.
            ends = list(itertools.accumulate(len(word.encode()) for word in words))
            starts = itertools.accumulate((len(_bytes_of(piece)) for piece in pieces[:-1]), initial=-1)
            # A public model may respell a character in more bytes.
            numbers = [min(bisect_right(ends, start), len(words) - 1) for start in starts]
        found = ["<unk>" if piece in _SYMBOLS else piece for piece in pieces], numbers, len(words)
        if len(self._chunks) < _CACHED_CHUNKS:
            self._chunks[chunk] = found
        return found

    @cached_property
    def _moses(self) -> tuple[Any, Any, Any]:
        from sacremoses import MosesDetokenizer, MosesPunctNormalizer, MosesTokenizer

        lang = base_language(self.lang)
        return MosesPunctNormalizer(lang), MosesTokenizer(lang), MosesDetokenizer(lang)


def model_file(settings: Mapping[str, Any]) -> str | None:
    """What a language's subword model is called, in a corpus and in an export."""
    return SUBWORD_FILES.get("pretrained" if "pretrained" in settings else settings["subwords"])


def _bytes_of(piece: str) -> bytes:
    """SentencePiece spells a character that it has not seen as one piece a byte, such as `<0xE2>`."""
    byte = _BYTE.fullmatch(piece) if piece.startswith("<0x") else None
    return bytes.fromhex(byte[1]) if byte else piece.replace(SPACE, " ").encode()


def _load_sentencepiece(model: bytes, origin: object) -> Any:
    import sentencepiece

    try:
        processor = sentencepiece.SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
    except RuntimeError:
        raise InputError(f"{origin}: not a SentencePiece model, which this corpus's pieces call for") from None
    return processor


def _load_public(archive: bytes, file: str) -> Any:
    """One subword model out of a pretrained tokeniser's files, without transformers."""
    content = zipfile.ZipFile(io.BytesIO(archive)).read(file)
    if not file.endswith(".json"):
        return _load_sentencepiece(content, file)
    import tokenizers

    if not tokenizers.__version__.startswith("0."):  # 1.0 is another interface, which transformers does not take yet
        raise InputError(
            f"tokenizers {tokenizers.__version__} cannot read this model; run `pip install 'tokenizers<1'`"
        )
    model = tokenizers.Tokenizer.from_buffer(content)
    model.encode_special_tokens = True  # typed by a user, a language tag is text
    model.no_truncation()
    model.no_padding()
    return SimpleNamespace(
        encode=lambda chunk, out_type: model.encode(chunk, add_special_tokens=False).tokens,
        normalize=model.normalizer.normalize_str if model.normalizer else str,
    )


def _load_subword_nmt(model: bytes, origin: object) -> Any:
    from subword_nmt.apply_bpe import BPE

    lines = decode_lines(model, origin)
    for number, line in enumerate(lines or [""], 1):
        # The library would print its own message and end the process.
        if len(line.strip().split(" ")) != 2:
            raise InputError.at(origin, number, "not a pair of units, as subword-nmt's codes are")
    return BPE(io.StringIO("\n".join(lines)))


_LOADERS = {"sentencepiece": _load_sentencepiece, "subword_nmt": _load_subword_nmt}
