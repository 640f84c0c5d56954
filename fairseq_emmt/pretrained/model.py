"""The layers of a transformers model, between fairseq's embeddings and fairseq's search.

The word table is ours, in the dictionary's order. A prefix or a language tag is added here, so that the data is that of
any other backbone.
"""

import copy
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder, FairseqIncrementalDecoder
from torch import Tensor, nn

from fairseq_emmt.core.model import Backbone, Text
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import check_dictionaries
from fairseq_emmt.pretrained.public import ATTENTION, FAMILIES, table_rows

_NEVER = -1000.0  # the logit of a symbol that the public model does not have
_LONGEST = 1024  # with relative positions, the model itself sets no limit


class Stack(nn.Module):
    """transformers' encoder or decoder without its word table."""

    def __init__(self, layers: Any) -> None:
        super().__init__()
        # Some families scale an embedding in the table, and others after it, so this takes the table's place.
        self.scale = getattr(layers.embed_tokens, "embed_scale", 1.0)
        layers.embed_tokens, self.layers = nn.Identity(), layers

    def forward(self, embeddings: Tensor, **inputs: Any) -> Tensor:
        """From and to (batch, time, dim). Padding must be on the right, since positions count from the left."""
        ids = embeddings.new_zeros(embeddings.shape[:2], dtype=torch.long)
        with self.layers.embed_tokens.register_forward_hook(lambda *_: embeddings * self.scale):
            return self.layers(input_ids=ids, **inputs).last_hidden_state


class Encoder(FairseqEncoder):
    """`before` and `after` are the ids that surround every input."""

    def __init__(
        self, dictionary: Dictionary, words: nn.Embedding, stack: Stack, frame: dict[str, list[int]], longest: int
    ) -> None:
        super().__init__(dictionary)
        self.embed_tokens, self.stack, self.longest = words, stack, longest
        self.before, self.after = frame["before"], frame["after"]

    def forward(self, src_tokens: Tensor, src_lengths: Any = None, token_embeddings: Tensor | None = None) -> dict:
        """`src_tokens` is (batch, source), and `token_embeddings` (batch, source, dim)."""
        return self.output(self.read(self.embed(src_tokens, token_embeddings)))

    def framed(self, tokens: Tensor, values: Tensor, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """Each row of `values` (batch, source, ...) between `before` and `after`, then its padding; and that mask."""
        padding = nn.functional.pad(tokens.eq(self.dictionary.pad()), (len(before), len(after)))
        padding, order = padding.sort(dim=1, stable=True)
        before, after = (part.expand(len(values), *part.shape) for part in (before, after))
        rows = torch.arange(len(values), device=values.device).unsqueeze(1)
        return torch.cat([before, values, after], 1)[rows, order], padding

    def embed(self, tokens: Tensor, embeddings: Tensor | None = None) -> Text:
        x = self.embed_tokens(tokens) if embeddings is None else embeddings
        x, padding = self.framed(
            tokens, x, *(self.embed_tokens(tokens.new_tensor(ids)) for ids in (self.before, self.after))
        )
        return Text(x.transpose(0, 1), padding)

    def read(self, text: Text) -> Text:
        return text.having(self.stack(text.states.transpose(0, 1), attention_mask=~text.padding).transpose(0, 1))

    def output(self, text: Text) -> dict[str, Any]:
        return {"states": text.states.transpose(0, 1), "padding": text.padding}

    def reorder_encoder_out(self, encoder_out: dict[str, Any], new_order: Tensor) -> dict[str, Any]:
        return {name: encoder_out[name].index_select(0, new_order) for name in ("states", "padding")}

    def max_positions(self) -> int:
        return self.longest - len(self.before) - len(self.after)


class Decoder(FairseqIncrementalDecoder):
    """`start` is the ids that it reads in the place of the `</s>` from which fairseq starts every output."""

    def __init__(
        self, dictionary: Dictionary, words: nn.Embedding, stack: Stack, start: list[int], longest: int, scale: float
    ) -> None:
        super().__init__(dictionary)
        self.embed_tokens, self.stack, self.start, self.longest, self.scale = words, stack, start, longest, scale
        self.output_projection = nn.Linear(words.embedding_dim, len(dictionary))
        self.output_projection.bias.requires_grad_(False)  # transformers keeps it as a constant, or not at all

    def forward(self, tokens: Tensor, encoder_out: Any = None, incremental_state: Any = None) -> tuple[Tensor, None]:
        return self.output_layer(self.extract_features(tokens, encoder_out, incremental_state)[0]), None

    def extract_features(self, tokens: Tensor, encoder_out: Any = None, incremental_state: Any = None) -> Any:
        """(batch, time) to (batch, time, dim); in a search, to the newest step's alone."""
        from transformers import DynamicCache, EncoderDecoderCache

        cache = self.get_incremental_state(incremental_state, "cache")
        tokens = tokens if cache is None else tokens[:, -1:]
        x = self.embed_tokens(tokens)
        if cache is None:
            start = self.embed_tokens.weight[self.start].expand(len(x), -1, -1)
            tagged = not isinstance(self.embed_tokens, nn.Embedding)  # scheme SS has learnt a start of its own
            x = torch.cat([start[:, :-1], x], 1) if tagged else torch.cat([start, x[:, 1:]], 1)
            if incremental_state is not None:
                cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
                self.set_incremental_state(incremental_state, "cache", cache)
        source = {"encoder_hidden_states": encoder_out["states"], "encoder_attention_mask": ~encoder_out["padding"]}
        states = self.stack(x, **source, cache=cache, use_cache=cache is not None)
        return states[:, -tokens.size(1) :] * self.scale, None

    def output_layer(self, features: Tensor) -> Tensor:
        return self.output_projection(features)

    def reorder_incremental_state(self, incremental_state: Any, new_order: Tensor) -> None:
        if (cache := self.get_incremental_state(incremental_state, "cache")) is not None:
            cache.reorder_cache(new_order)

    def max_positions(self) -> int:
        return self.longest - len(self.start) + 1


class Pretrained(Backbone):
    """It is built from `args.emmt["pretrained"]`, as `describe_public` gives it, so a checkpoint needs no download."""

    encoder_class: type[Encoder] = Encoder
    gives_attention = False
    replayable = False  # transformers looks at its masks on the host

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        parser.add_argument("--dropout", type=float, metavar="P", help="default: 0.1")

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> Any:
        """`args.public`, if it is there, is transformers' own model, whose weights this one takes."""
        check_dictionaries(args, task)
        if (record := args.emmt.get("pretrained")) is None:
            raise InputError("--arch emmt_pretrained is trained with --task emmt_multitask, or another of our tasks")
        dictionary, (source, target) = task.source_dictionary, record["frames"]
        # It gets a table of four rows, since its own is dropped.
        small = {"vocab_size": 4, "decoder_vocab_size": 4, "pad_token_id": 1, "eos_token_id": 2, "bos_token_id": 0}
        dropouts = {
            "dropout": args.dropout,
            "dropout_rate": args.dropout,
            "encoder_layerdrop": 0.0,
            "decoder_layerdrop": 0.0,
        }
        layers = new_public(record["config"], small | dropouts | {"decoder_start_token_id": 2})
        width, longest = layers.config.d_model, getattr(layers.config, "max_position_embeddings", _LONGEST)
        scale = width**-0.5 if getattr(layers.config, "scale_decoder_outputs", False) else 1.0
        words = nn.Embedding(len(dictionary), width)
        model = cls(
            cls.encoder_class(dictionary, words, Stack(layers.get_encoder()), source, longest),
            Decoder(dictionary, words, Stack(layers.get_decoder()), target["start"], longest, scale),
        )
        model.record = record
        if record["tied"]:
            model.decoder.output_projection.weight = words.weight
        if layers.config.model_type == "marian":
            # It starts an output from the row of <pad>, which CTranslate2's own converter takes to be zero.
            words.weight.register_hook(lambda grad: grad.index_fill(0, grad.new_ones(1, dtype=torch.long), 0))
        if (public := vars(args).pop("public", None)) is not None:
            model.take(public)
        return model

    def _matching(self, public: Any) -> tuple[list[tuple[Any, Any]], list[tuple[Tensor, Tensor]], Tensor, Tensor]:
        """Ours and transformers' stacks and tables, pair by pair, and the rows of each table that correspond."""
        stacks = [(self.encoder.stack.layers, public.get_encoder()), (self.decoder.stack.layers, public.get_decoder())]
        output = self.decoder.output_projection
        tables = [
            (self.encoder.embed_tokens.weight, public.get_input_embeddings().weight),
            (output.weight, public.lm_head.weight),
        ]
        if hasattr(public, "final_logits_bias"):
            tables.append((output.bias, public.final_logits_bias[0]))
        rows = table_rows(public.config.vocab_size, self.record["special_rows"])
        ours, theirs = torch.tensor([(own, row) for own, row in enumerate(rows) if row is not None]).t()
        return stacks, tables, ours, theirs

    @torch.no_grad()
    def take(self, public: Any) -> None:
        stacks, tables, ours, theirs = self._matching(public)
        for own, other in stacks:
            own.load_state_dict({k: v for k, v in other.state_dict().items() if not k.startswith("embed_tokens.")})
        self.decoder.output_projection.bias.fill_(_NEVER).index_fill_(0, ours, 0)
        for own, other in tables:
            if own.ndim == 2:
                own.zero_()
            own[ours] = other[theirs]

    @torch.no_grad()
    def as_public(self) -> Any:
        """The translator as an ordinary model of transformers."""
        public = new_public(self.record["config"], {})
        if not self.record["tied"]:
            public.lm_head.weight = nn.Parameter(public.lm_head.weight.clone())
        stacks, tables, ours, theirs = self._matching(public)
        for own, other in stacks:
            other.load_state_dict(own.state_dict() | {"embed_tokens.weight": other.embed_tokens.weight})
        for own, other in tables:
            other[theirs] = own[ours]
        return public.eval()

    def new_decoder(self, args: Namespace, dictionary: Dictionary, words: nn.Embedding) -> Decoder:
        """A copy of the trained one, which shares its tables and writes the source language."""
        shared = [self.decoder.dictionary, self.decoder.embed_tokens, self.decoder.output_projection]
        decoder = copy.deepcopy(self.decoder, {id(part): part for part in shared})
        decoder.start = self.record["frames"][0]["start"]
        return decoder

    def output_layer_of(self, decoder: Decoder) -> tuple[Tensor, Tensor | None]:
        return decoder.output_projection.weight, decoder.output_projection.bias


def describe_public(public: Any, special_rows: Sequence[int | None], frames: Sequence[Any], words: Dictionary) -> dict:
    """What a checkpoint records of transformers' model `public`. `frames` are the source's and the target's."""
    return {
        "config": {key: value for key, value in public.config.to_dict().items() if not key.startswith("_")},
        "tied": public.lm_head.weight is public.get_input_embeddings().weight,
        "special_rows": list(special_rows),
        "frames": [{key: [*map(words.index, frame[key])] for key in ("before", "after", "start")} for frame in frames],
    }


def new_public(config: dict[str, Any], changes: dict[str, Any]) -> Any:
    """transformers' model with random weights, from a checkpoint's record of its configuration."""
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    if config.get("model_type") not in FAMILIES:
        raise InputError(f"the checkpoint holds a {config.get('model_type')} model, which is no translator of ours")
    settings = AutoConfig.for_model(**config | {key: value for key, value in changes.items() if key in config})
    if "scale_decoder_outputs" in config:  # T5 derives this from a setting that it then overwrites
        settings.scale_decoder_outputs = config["scale_decoder_outputs"]
    return AutoModelForSeq2SeqLM.from_config(settings, trust_remote_code=False, **ATTENTION)
