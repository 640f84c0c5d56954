"""A public translator as it comes: its settings, tokeniser and weights. No code of its own is ever run."""

import io
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.pretrained.languages import frames
from fairseq_emmt.pretrained.letters import add_letters, alphabet, first_rows, missing_letters

FAMILIES = {
    "marian": "Marian",
    "t5": "T5 and MADLAD-400",
    "mt5": "mT5",
    "m2m_100": "M2M-100 and NLLB",
    "mbart": "mBART",
}
# A configuration can name an attention kernel, which transformers would fetch and run.
ATTENTION = {"attn_implementation": "sdpa"}

_SUBWORD_FILES = (("source.spm", "target.spm"), ("tokenizer.json",) * 2, ("sentencepiece.bpe.model",) * 2)


def load_public(name: str, loader: str, **options: Any) -> Any:
    """What a class of transformers, such as `AutoConfig`, reads from a hub name or a folder."""
    import transformers

    # For pickled weights, it would ask the hub for a converted copy in the background, and fetch that as well.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()  # it warns about settings of well-known models that nothing reads
    with _loading(name):
        return getattr(transformers, loader).from_pretrained(name, trust_remote_code=False, **options)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's and the readers' errors share no base class
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the model {name}: {reason}") from None


def load_weights(name: str, loader: str, attention: str, revision: str | None = None) -> Any:
    """transformers' own model, in float32."""
    options = {"dtype": "float32", "weights_only": True, "output_loading_info": True, "attn_implementation": attention}
    model, report = load_public(name, loader, revision=revision, **options)
    if missing := sorted(report["missing_keys"]):  # which transformers would draw at random
        raise InputError(f"{name} is not a whole model: it has no {missing[0]}")
    return model


class PublicModel:
    """`name` is a hub name or a folder. `learn_letters` widens its tokeniser, its settings and its weights alike.

    Of a hub's model, every file comes from one `revision`: the one given, or else the newest.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self.revision = str(Path(name).resolve()) if Path(name).is_dir() else name, None
        if not Path(name).is_dir():
            from transformers.utils import cached_file

            with _loading(name):  # the hub's cache names a folder after its commit
                self.revision = Path(cached_file(name, "config.json", revision=revision)).parent.name
        self.config = config = load_public(self.name, "AutoConfig", revision=self.revision)
        if config.model_type not in FAMILIES:
            raise InputError(f"{name} is a {config.model_type} model, and these work: {', '.join(FAMILIES.values())}")
        if not getattr(config, "share_encoder_decoder_embeddings", True):
            raise InputError(f"{name} has a vocabulary for each language; choose a model that has one for both")
        self._record = {"name": self.name} | ({"revision": self.revision} if self.revision else {})
        self._new_rows, self._alphabet = range(0), set[str]()

    @classmethod
    def of(cls, frame: dict[str, Any], target_lang: str) -> "PublicModel":
        """The model that a corpus was prepared for. `frame` is a language's entry `pretrained`."""
        public = cls(frame["name"], frame.get("revision"))
        if "letters" in frame:
            public._widen(frame["letters"], target_lang)
        return public

    def learn_letters(self, langs: Sequence[str], texts: Sequence[Iterable[str]]) -> str:
        """Give it what it lacks to spell the source's and the target's sentences, and return those characters."""
        with self._tokenizer_files() as (folder, files):
            pieces, sides = self.tokenizer.get_vocab(), zip(files, langs, texts, strict=True)
            missing = [missing_letters(folder / file, pieces, lang, text) for file, lang, text in sides]
        self._widen(letters := "".join(sorted(set().union(*missing))), langs[1])
        return letters

    def _widen(self, letters: str, target_lang: str) -> None:
        with self._tokenizer_files() as (folder, _):
            self._new_rows = add_letters(folder, letters, self.tokenizer.get_vocab())
            self.tokenizer = load_public(str(folder), "AutoTokenizer", config=self.config)
        self._record["letters"], self._alphabet = letters, alphabet(target_lang)
        self._make_room(self.config)

    def _make_room(self, config: Any) -> None:
        first, count = self._new_rows.start, len(self._new_rows)
        for key, value in config.to_dict().items():
            if isinstance(value, int) and (key.endswith("vocab_size") or key.endswith("_token_id") and value >= first):
                setattr(config, key, value + count)

    @contextmanager
    def _tokenizer_files(self) -> Iterator[tuple[Path, Sequence[str]]]:
        """A folder of them, and the names of the source's and the target's subword models."""
        with tempfile.TemporaryDirectory() as folder:
            self.tokenizer.save_pretrained(folder)
            yield Path(folder), next(pair for pair in _SUBWORD_FILES if Path(folder, pair[0]).is_file())

    @torch.no_grad()
    def weights(self) -> Any:
        model = load_weights(self.name, "AutoModelForSeq2SeqLM", ATTENTION["attn_implementation"], self.revision)
        if self._new_rows:
            self._add_rows(model)
        return model

    def _add_rows(self, model: Any) -> None:
        first, letters = self._new_rows.start, self.tokenizer.convert_ids_to_tokens(list(self._new_rows))
        rows = self.tokenizer.get_vocab().items()
        before = {piece: row - len(letters) * (row > first) for piece, row in rows if row not in self._new_rows}

        def widened(table: torch.Tensor) -> torch.Tensor:
            return torch.cat([table[:first], first_rows(table, letters, before, self._alphabet), table[first:]])

        parts = (model, model.get_encoder(), model.get_decoder())
        tables = [model.lm_head, *(part.get_input_embeddings() for part in parts)]
        for weight in {table.weight for table in tables}:  # each once, since they may be tied
            weight.data = widened(weight.data)
        if hasattr(model, "final_logits_bias"):
            bias = model.final_logits_bias  # (1, pieces)
            usual = bias.median().expand(1, len(letters))
            model.final_logits_bias = torch.cat([bias[:, :first], usual, bias[:, first:]], 1)
        for table in tables:
            if getattr(table, "padding_idx", None) is not None and table.padding_idx == first:
                table.padding_idx += len(letters)
        self._make_room(model.config)

    def size(self) -> int:
        """Its number of weights, without reading them."""
        from transformers import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, AutoModelForSeq2SeqLM

        MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING[type(self.config)]  # imports it, which torch 2.6 cannot do on `meta`
        with torch.device("meta"):
            return AutoModelForSeq2SeqLM.from_config(self.config, trust_remote_code=False, **ATTENTION).num_parameters()

    @cached_property
    def tokenizer(self) -> Any:
        return load_public(self.name, "AutoTokenizer", revision=self.revision)

    @property
    def special_rows(self) -> list[int | None]:
        """Where its table has each of fairseq's four symbols. Some models have no `<s>`."""
        vocabulary, padding = self.tokenizer.get_vocab(), self.tokenizer.pad_token  # which is `<s>` for MADLAD-400
        if missing := [symbol for symbol in (padding or "<pad>", "</s>", "<unk>") if symbol not in vocabulary]:
            raise InputError(f"the tokeniser of {self.name} has no {missing[0]}")
        start = None if padding == "<s>" else vocabulary.get("<s>")
        return [start, vocabulary[padding or "<pad>"], vocabulary["</s>"], vocabulary["<unk>"]]

    def dictionary(self) -> Dictionary:
        """Its vocabulary, with one symbol for each row of `table_rows`."""
        tokens, dictionary = {row: token for token, row in self.tokenizer.get_vocab().items()}, Dictionary()
        for row in table_rows(self.config.vocab_size, self.special_rows)[dictionary.nspecial :]:
            token = tokens.get(row, "")
            # A table may have spare rows, and a dictionary's file cannot hold white space.
            dictionary.add_symbol(token if token.split() == [token] else f"madeupword{row}", 0)
        return dictionary

    def tokenizers(self, langs: Sequence[str]) -> list[Tokenizer]:
        """Ours, for the source and the target. Their `model` is a zip of the files of transformers' own."""
        archive = io.BytesIO()
        with self._tokenizer_files() as (folder, files), zipfile.ZipFile(archive, "w") as packed:
            for path in sorted(folder.iterdir()):
                packed.writestr(zipfile.ZipInfo(path.name), path.read_bytes(), zipfile.ZIP_DEFLATED)
        settings, model = {"tokenizer": "lossless", "lowercase": False, "subwords": "sentencepiece"}, archive.getvalue()
        sides = zip(langs, files, frames(self.name, self.config, self.tokenizer, langs), strict=True)
        return [
            Tokenizer(lang, settings | {"pretrained": {**self._record, "file": file, **frame}}, model)
            for lang, file, frame in sides
        ]


def table_rows(size: int, special_rows: Sequence[int | None]) -> list[int | None]:
    """For each id of our dictionary, its row in transformers' table: fairseq's four symbols first, then the rest."""
    return [*special_rows, *(row for row in range(size) if row not in special_rows)]
