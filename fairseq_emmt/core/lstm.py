"""The recurrent backbone."""

import math
from argparse import ArgumentParser, Namespace
from typing import Any, TypeVar

import torch
from fairseq import utils
from fairseq.data import Dictionary
from fairseq.models.lstm import LSTMDecoder, LSTMEncoder, LSTMModel
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fairseq_emmt.core.model import Backbone, Text
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import check_dictionaries

STOCK_RANGE = 0.1  # fairseq draws an LSTM's weights uniformly between this and its negative

State = tuple[Tensor, Tensor]
_Module = TypeVar("_Module", bound=nn.Module)


class Encoder(LSTMEncoder):
    """fairseq's encoder, but it takes ready-made embeddings, either padding, and lengths in any order."""

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, token_embeddings: Tensor | None = None) -> tuple:
        """`src_tokens` is (batch, source) and `token_embeddings` (batch, source, dim).

        Returns states (source, batch, units), the final hidden and cell states (layers, batch, units), and
        a mask (source, batch) that is true at padding, which is always on the right.
        """
        return self.output(self.read(self.embed(src_tokens, token_embeddings)))

    def padding_last(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The padding mask with the padding on the right, and the order of positions that puts it there."""
        return tokens.eq(self.padding_idx).sort(dim=1, stable=True)

    def embed(self, tokens: Tensor, embeddings: Tensor | None = None) -> Text:
        x = self.embed_tokens(tokens) if embeddings is None else embeddings
        padding, order = self.padding_last(tokens)
        return Text(self.dropout_in_module(x.take_along_dim(order.unsqueeze(-1), dim=1)).transpose(0, 1), padding)

    def read(self, text: Text) -> Text:
        start = text.recurrent and (self._by_direction(text.recurrent[0]), self._by_direction(text.recurrent[1]))
        states, hidden, cell = self.recur(text.states, text.padding.t(), start)
        if self.bidirectional:
            hidden, cell = (self.combine_bidir(final, len(text.padding)) for final in (hidden, cell))
        return Text(self.dropout_out_module(states), text.padding, (hidden, cell))

    def recur(self, x: Tensor, padding: Tensor, start: State | None) -> tuple[Tensor, Tensor, Tensor]:
        """`x` is (time, batch, dim), and `padding` (time, batch) is true after each sentence's end.

        Returns the states (time, batch, directions * units), and the final hidden and cell states
        (layers * directions, batch, units). The first ones are `start`, or else zeros.
        """
        packed = pack_padded_sequence(x.to(self.lstm.weight_hh_l0.dtype), (~padding).sum(0).cpu(), enforce_sorted=False)
        # Under autocast, oneDNN fails on many processors, and cuDNN may take float16, which nothing scales.
        with torch.autocast(x.device.type, enabled=False):
            packed, (hidden, cell) = self.lstm(packed, start)
        return pad_packed_sequence(packed, total_length=len(x))[0], hidden, cell

    def _by_direction(self, state: Tensor) -> Tensor:
        """(layers, batch, directions * units) as (layers * directions, batch, units)."""
        split = state.unflatten(2, (-1, self.hidden_size)).transpose(1, 2).flatten(0, 1)
        return split.to(self.embed_tokens.weight.dtype).contiguous()

    def output(self, text: Text) -> tuple:
        if text.recurrent is None:
            raise ValueError("a method has to keep the `recurrent` state of an LSTM's text, as `Text.having` does")
        return text.states, *text.recurrent, text.padding.t()


class LSTM(Backbone, LSTMModel):
    """Its biases start at zero, as in Huang et al. (2021)."""

    encoder_class: type[Encoder] = Encoder
    decoder_class: type[LSTMDecoder] = LSTMDecoder

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        LSTMModel.add_args(parser)
        parser.add_argument(
            "--embedding-range", type=float, metavar="R", help="embeddings start between -R and R (default: 0.1)"
        )

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> Any:
        check_dictionaries(args, task)
        model = super().build_model(args, task)
        encoder, decoder = model.encoder, model.decoder
        # Stretch fairseq's own draw, so that a seed gives the other weights the same values at any range.
        tables = {decoder.embed_tokens: args.decoder_embed_path, encoder.embed_tokens: args.encoder_embed_path}
        for table, pretrained in tables.items():
            if not pretrained:
                table.weight.data *= embedding_range(args) / STOCK_RANGE
        # The stock builder has no hook for the class of either half.
        model.encoder = cls.build_encoder(args, encoder.dictionary, encoder.embed_tokens, encoder.max_positions())
        with torch.random.fork_rng([]):
            model.decoder = model.build_decoder(args, decoder.dictionary, decoder.embed_tokens)
        model.decoder.load_state_dict(decoder.state_dict())
        return without_bias(model)

    @classmethod
    def build_encoder(cls, args: Namespace, dictionary: Dictionary, words: nn.Embedding, longest: int) -> Encoder:
        return cls.encoder_class(
            dictionary,
            embed_dim=words.embedding_dim,
            hidden_size=args.encoder_hidden_size,
            num_layers=args.encoder_layers,
            dropout_in=args.encoder_dropout_in,
            dropout_out=args.encoder_dropout_out,
            bidirectional=args.encoder_bidirectional,
            pretrained_embed=words,
            max_source_positions=longest,
        )

    def build_decoder(self, args: Namespace, dictionary: Dictionary, words: nn.Embedding) -> LSTMDecoder:
        tied = args.share_decoder_input_output_embed and words.embedding_dim == args.decoder_out_embed_dim
        cutoff = self.decoder.adaptive_softmax and utils.eval_str_list(args.adaptive_softmax_cutoff, type=int)
        return self.decoder_class(
            dictionary,
            embed_dim=words.embedding_dim,
            hidden_size=args.decoder_hidden_size,
            out_embed_dim=args.decoder_out_embed_dim,
            num_layers=args.decoder_layers,
            dropout_in=args.decoder_dropout_in,
            dropout_out=args.decoder_dropout_out,
            attention=self.decoder.attention is not None,
            encoder_output_units=self.encoder.output_units,
            pretrained_embed=words,
            share_input_output_embed=tied,
            adaptive_softmax_cutoff=cutoff,
            max_target_positions=self.decoder.max_target_positions,
        )

    def new_decoder(self, args: Namespace, dictionary: Dictionary, words: nn.Embedding) -> LSTMDecoder:
        return without_bias(self.build_decoder(args, dictionary, words))

    def join_embeddings(self) -> None:
        if self.encoder.embed_tokens.embedding_dim == self.decoder.embed_tokens.embedding_dim:
            self.decoder.embed_tokens = self.encoder.embed_tokens

    def output_layer_of(self, decoder: LSTMDecoder) -> tuple[Tensor, Tensor | None]:
        if decoder.share_input_output_embed:
            return decoder.embed_tokens.weight, None
        return decoder.fc_out.weight, decoder.fc_out.bias


def embedding_range(args: Namespace) -> float:
    limit = getattr(args, "embedding_range", STOCK_RANGE)
    if not 0 < limit < math.inf:
        raise InputError(f"--embedding-range is {limit}; it has to be a number above 0")
    return limit


def without_bias(module: _Module) -> _Module:
    for name, parameter in module.named_parameters():
        if "bias" in name:
            nn.init.zeros_(parameter)
    return module
