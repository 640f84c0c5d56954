"""Giving a public model the characters that it lacks: which they are, its tokeniser's files, and its new rows."""

import json
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_emmt.core.tokenizer import SPACE
from fairseq_emmt.pretrained.codes import parse

_LARGEST_ALPHABET = 300  # Chinese and Japanese list thousands of characters, and only a text can teach those


def alphabet(lang: str) -> set[str]:
    """The letters that a language's own words need, by Unicode's CLDR; none for a language that it does not know."""
    import gflanguages

    if (language := parse(lang)) is None:
        return set()
    file = resources.files("gflanguages") / "data" / "languages" / f"{language.code}_{language.script}.textproto"
    if not file.is_file():
        return set()
    listed = gflanguages.text_format.Parse(file.read_text("utf-8"), gflanguages.LanguageProto()).exemplar_chars
    letters = {letter for letter in set(listed.base) - set(listed.not_required) if _is_letter(letter)}
    return letters if len(letters) <= _LARGEST_ALPHABET else set()


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


def missing_letters(file: Path, vocabulary: Container[str], lang: str, sentences: Iterable[str]) -> set[str]:
    """What the subword model in `file` cannot spell of the sentences, of their other case, and of the alphabet."""
    words = {word for sentence in sentences for word in sentence.split()} | alphabet(lang)
    words |= {other for c in set("".join(words)) if (other := c.swapcase()).swapcase() == c}
    model: Any
    if file.suffix == ".json":
        import tokenizers

        model = tokenizers.Tokenizer.from_file(str(file))
        if json.loads(file.read_bytes())["model"].get("byte_fallback"):
            return set()
        normalize, spells = model.normalizer.normalize_str if model.normalizer else str, vocabulary.__contains__
    else:
        import sentencepiece

        model = sentencepiece.SentencePieceProcessor(model_file=str(file))
        normalize, spells = model.normalize, lambda c: c in vocabulary and model.piece_to_id(c) != model.unk_id()
    return {c for c in set("".join(map(normalize, words))) if not (c.isspace() or c == SPACE or spells(c))}


def add_letters(folder: Path, letters: str, vocabulary: Mapping[str, int]) -> range:
    """Make each letter a piece in the files of a tokeniser of transformers, whose pieces are now `vocabulary`.

    Returns the new rows. Those of later pieces move up.
    """
    new, first = [letter for letter in letters if letter not in vocabulary], _first_new_row(folder, vocabulary)
    rows = {piece: row + len(new) * (row >= first) for piece, row in vocabulary.items()}
    rows |= {letter: row for row, letter in enumerate(new, first)}

    def edit(name: str, change: Any) -> None:
        if (path := folder / name).is_file():
            path.write_text(json.dumps(change(json.loads(path.read_bytes())), ensure_ascii=False), "utf-8")

    def in_model(content: dict[str, Any]) -> dict[str, Any]:
        # Added tokens, such as language tags, are numbered after the model's pieces, unless they are among them.
        model, pieces = content["model"], sorted(rows, key=rows.__getitem__)
        if model["type"] == "Unigram":
            scores = dict(model["vocab"])
            rarest = min(scores.values())
            model["vocab"] += [[piece, rarest] for piece in pieces if piece not in scores]
        else:
            model["vocab"] = {piece: rows[piece] for piece in pieces}
        return content

    def in_settings(content: dict[str, Any]) -> dict[str, Any]:
        added = content.get("added_tokens_decoder", {}).values()
        return content | ({"added_tokens_decoder": {rows[token["content"]]: token for token in added}} if added else {})

    edit("tokenizer.json", in_model)
    edit("tokenizer_config.json", in_settings)
    edit("added_tokens.json", lambda added: {piece: rows[piece] for piece in added})
    edit("vocab.json", lambda own: {piece: rows[piece] for piece in sorted([*own, *new], key=rows.__getitem__)})
    for path in [*folder.glob("*.spm"), *folder.glob("*.model")]:
        path.write_bytes(_spelling_with(path.read_bytes(), letters, rows))
    return range(first, first + len(new))


def _first_new_row(folder: Path, vocabulary: Mapping[str, int]) -> int:
    """M2M-100 numbers its language tags from the end of `vocab.json`, and Marian's padding has to stay last."""
    if not (folder / "vocab.json").is_file():
        return max(vocabulary.values()) + 1
    own = json.loads((folder / "vocab.json").read_bytes())
    return len(own) - (own.get("<pad>") == len(own) - 1)


def _spelling_with(model: bytes, letters: str, vocabulary: Container[str]) -> bytes:
    """A SentencePiece model that has these letters, and makes no longer piece that has no row."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    proto = ModelProto.FromString(model)
    known, rarest = {entry.piece for entry in proto.pieces}, min(entry.score for entry in proto.pieces)
    for entry in proto.pieces:
        if entry.type == entry.NORMAL and len(entry.piece) > 1 and entry.piece not in vocabulary:
            entry.type = entry.UNUSED
    for letter in letters:
        if letter not in known:
            proto.pieces.add(piece=letter, score=rarest)
    return proto.SerializeToString()


def first_rows(table: Tensor, letters: Sequence[str], vocabulary: Mapping[str, int], own: Container[str]) -> Tensor:
    """Rows (letters, dim) for a `table` (pieces, dim) that lacks these letters. `own` is the target's alphabet.

    They have to work from the start, since a few examples hardly move a row, least of all one of T5's long ones. The
    shares below were chosen on t5-small.
    """
    mean = table.mean(0)
    sample = table[:: max(len(table) // 4000, 1)] - mean

    def toward(piece: str) -> Tensor:
        return table[vocabulary[piece]] - mean if piece in vocabulary else torch.zeros_like(mean)

    bases = {letter: toward(unicodedata.normalize("NFD", letter)[0]) for letter in letters}
    # The model has learnt to write `<unk>` for its target's letters, so they take that over. Where it means Ä and not
    # Ö, it leans towards such pieces as `är` and `A`. Only the difference is added, or Ä would also be written for ä.
    leanings = {}
    for letter in letters:
        if letter in own and (kin := _spelt_alike(letter, vocabulary)):
            weights = torch.tensor([*kin.values()])
            leanings[letter] = weights @ table[[*kin]] / weights.sum() + 0.2 * bases[letter]
    common = sum(leanings.values()) / max(len(leanings), 1)

    def row(letter: str) -> Tensor:
        if letter in leanings:
            return 1.05 * toward("<unk>") + leanings[letter] - common
        # Any other will be copied from the source, for which it needs a direction of its own, as long as a usual row.
        draws = torch.randn(len(sample), generator=torch.Generator().manual_seed(ord(letter)))
        return 0.3 * (toward("<unk>") + bases[letter]) + draws @ sample / len(sample) ** 0.5

    return mean + torch.stack([*map(row, letters)])


def _spelt_alike(letter: str, vocabulary: Mapping[str, int]) -> dict[int, float]:
    """The rows of the pieces that have the letter first or second, in either case, and how much each says about it."""
    texts = ((row, piece.lstrip(SPACE).lower()) for piece, row in vocabulary.items())
    return dict(
        sorted((row, 0.3**at / len(text) ** 2) for row, text in texts if (at := text.find(letter.lower(), 0, 2)) >= 0)
    )
