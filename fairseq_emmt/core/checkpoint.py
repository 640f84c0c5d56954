"""The one reader of checkpoints: ours of any version, and those of stock fairseq.

The plugin must be registered first, since a checkpoint names its architecture.
"""

import ast
import copy
import io
import logging
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fairseq import models
from fairseq.data import Dictionary
from fairseq.models.lstm import LSTMModel
from fairseq.models.transformer import TransformerModel
from torch import Tensor

from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.core.model import Dictionaries
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import fits_dictionaries, record_of, refuse_untrained
from fairseq_emmt.formats.corpus import Corpus

logger = logging.getLogger(__name__)

_EVALUATED = ("decoder_attention", "adaptive_softmax_cutoff", "xformers_att_config")


class Side(NamedTuple):
    """What a model needs of one language. `dictionary_file` is the text of its `dict.LANG.txt`."""

    tokenizer: Tokenizer
    dictionary_file: str

    @classmethod
    def of(cls, corpus: Corpus, lang: str) -> "Side":
        return cls(Tokenizer.of(corpus, lang), corpus.checked(f"bin/dict.{lang}.txt").read_text("utf-8"))

    def dictionary(self) -> Dictionary:
        return Dictionary.load(io.StringIO(self.dictionary_file))


def carry(corpus: Corpus, langs: Sequence[str]) -> list[dict[str, Any]]:
    """Both sides as plain values, which torch's safe loading accepts."""
    sides = [Side.of(corpus, lang) for lang in langs]
    once: dict[Any, Any] = {}  # equal values are saved once if they are one object
    return [
        {
            "tokenizer": side.tokenizer.state()
            | {"model": once.setdefault(side.tokenizer.model, side.tokenizer.model)},
            "dictionary": once.setdefault(side.dictionary_file, side.dictionary_file),
        }
        for side in sides
    ]


class Checkpoint:
    """`args` are its model's settings, and `task` those of the task that trained it."""

    def __init__(self, path: Path) -> None:
        state = load_checkpoint(path)
        self.path, self.weights, self.args = path, state["model"], model_args(state, path)
        task = state.get("args") or (state.get("cfg") or {}).get("task") or {}
        self.task: dict[str, Any] = task if isinstance(task, dict) else vars(task)
        self._carried = (state.get("task_state") or {}).get("sides")

    @cached_property
    def sides(self) -> list[Side] | None:
        """The source's and the target's. None for version 1, and for whatever a stock task trained."""
        return self._carried and [Side(Tokenizer(**side["tokenizer"]), side["dictionary"]) for side in self._carried]

    @property
    def kind(self) -> str:
        """The registered model behind the architecture."""
        return models.ARCH_MODEL_NAME_REGISTRY[self.args.arch]

    def languages(self, default: Sequence[str]) -> tuple[str, str]:
        """What it translates from and into. fairseq does not save a pair that it inferred, so that is `default`."""
        source, target = self.task.get("source_lang") or default[0], self.task.get("target_lang") or default[1]
        return source, source if self.task.get("paraphraser") else target

    def data_folders(self) -> Iterator[Path]:
        """Where its binaries may be. Their folder is saved as it was typed, usually somewhere above the file."""
        if data := str(self.task.get("data") or "").split(":")[0]:
            yield from dict.fromkeys(base / data for base in [*self.path.resolve().parents, Path.cwd()])

    def check_dictionaries(self, langs: Sequence[str], dictionaries: Sequence[Dictionary], advice: str) -> None:
        """fairseq would load the weights onto any dictionary of their size, and the model would emit nonsense."""
        for half, lang, dictionary in zip(("encoder", "decoder"), langs, dictionaries, strict=True):
            table = self.weights.get(f"{half}.embed_tokens.weight")
            if table is not None and len(table) != len(dictionary):
                sizes = f"one of {len(table):,} symbols for {lang}, and this corpus's has {len(dictionary):,}"
                raise InputError(f"{self.path} was trained with other dictionaries: {sizes}; {advice}")
        ours = record_of(self.args) is not None
        if ours and fits_dictionaries(self.args, dictionaries):
            return
        files = ([folder / f"dict.{lang}.txt" for lang in self.languages(langs)] for folder in self.data_folders())
        found = [_difference(paths, dictionaries) for paths in files if all(path.is_file() for path in paths)]
        if ours or (found and all(found)):
            where = next((f" ({difference})" for difference in found if difference), "")
            raise InputError(f"{self.path} was trained with other dictionaries than this corpus has{where}; {advice}")
        if not found:
            logger.warning(
                f"{self.path} was trained on {self.task.get('data')}, which is not there now, so only the "
                "dictionaries' sizes could be compared. Make sure that the first validation loss is low"
            )

    def translator(self, dictionaries: Sequence[Dictionary]) -> Any:
        """Its model, ready to translate."""
        refuse_untrained(self.path, self.args)
        return restore_model(self.args, self.weights, dictionaries, self.path)


def _difference(paths: Sequence[Path], dictionaries: Sequence[Dictionary]) -> str | None:
    for path, ours in zip(paths, dictionaries, strict=True):
        for number, (theirs, own) in enumerate(zip(Dictionary.load(str(path)).symbols, ours.symbols, strict=False)):
            if theirs != own:
                return f"line {number - ours.nspecial + 1} of {path} is {theirs!r}, and here it is {own!r}"
    return None


def model_args(state: dict[str, Any], name: object) -> Namespace:
    """The settings of a checkpoint's model. `name` is for messages."""
    saved = state.get("args") or (state.get("cfg") or {}).get("model") or {}
    args = Namespace(**saved) if isinstance(saved, dict) else copy.copy(saved)
    _refuse_code(args, name)
    models.ARCH_CONFIG_REGISTRY[args.arch](args)  # fills in the options that were not saved
    # The weights replace whatever these files held, and they may be gone.
    args.encoder_embed_path = args.decoder_embed_path = None
    return args


def _refuse_code(args: Namespace, name: object) -> None:
    """fairseq passes some of a model's settings to `eval`. For these architectures we know which."""
    arch = getattr(args, "arch", None)
    model = models.ARCH_MODEL_REGISTRY.get(arch, object)
    if not (model in (LSTMModel, TransformerModel) or model.__module__.startswith("fairseq_emmt.")):
        raise InputError(f"{name}: --arch {arch} is not ours, and neither fairseq's Transformer nor its LSTM")
    vars(args).pop("public", None)  # which only a new run may set
    args._name = arch  # which fairseq would prefer
    settings = list(vars(args).items())
    while settings:
        key, value = settings.pop()
        if isinstance(value, dict):
            settings += value.items()
        elif isinstance(value, str) and str(key).endswith(_EVALUATED):
            try:
                ast.literal_eval(value)
            except (ValueError, SyntaxError):
                raise InputError(f"{name}: its setting {key} is code, so it was not loaded") from None
    for number, expert in enumerate(getattr(args, "expert_args", ())):
        _refuse_code(checked := Namespace(**expert), name)
        args.expert_args[number] = vars(checked)


def build_model(args: Namespace, dictionaries: Sequence[Dictionary]) -> Any:
    """A model with fresh weights, for a source and a target dictionary."""
    return models.build_model(copy.copy(args), Dictionaries(*dictionaries), from_checkpoint=True)


def restore_model(args: Namespace, weights: dict[str, Tensor], dictionaries: Sequence[Dictionary], name: object) -> Any:
    """A model ready to decode."""
    model = build_model(args, dictionaries)
    try:
        model.load_state_dict(dict(weights), strict=True, model_cfg=args)
    except (RuntimeError, KeyError) as error:
        cause = str(error).splitlines()[-1].strip()[:200]
        raise InputError(f"{name} does not fit --arch {args.arch} with these dictionaries: {cause}") from None
    return model.eval()
