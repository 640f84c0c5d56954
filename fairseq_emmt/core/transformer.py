"""The Transformer backbone."""

import copy
from argparse import ArgumentParser, Namespace
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import (
    TransformerConfig,
    TransformerDecoderBase,
    TransformerEncoderBase,
    TransformerModel,
)
from fairseq.modules.checkpoint_activations import checkpoint_wrapper
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor, nn

from fairseq_emmt.core.model import Backbone, Text
from fairseq_emmt.formats.checkpoints import check_dictionaries

_FUSED_COPIES = [f"{part}_{kind}" for part in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias")]


class EncoderLayer(TransformerEncoderLayerBase):
    """fairseq's layer without its fused inference path.

    That path fails on left-padded batches, and its eight copies of the weights never get a gradient.
    """

    def __init__(self, cfg: Any, return_fc: bool = False) -> None:
        super().__init__(cfg, return_fc)
        self.can_use_fastpath = False
        for name in _FUSED_COPIES:
            delattr(self, name)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name in _FUSED_COPIES:
            state_dict.pop(prefix + name, None)
        nn.Module._load_from_state_dict(self, state_dict, prefix, *args)


class Encoder(TransformerEncoderBase):
    """fairseq's encoder in three steps, `embed`, `read` and `output`, between which a method can act."""

    def build_encoder_layer(self, cfg: TransformerConfig) -> nn.Module:
        layer = EncoderLayer(cfg, self.return_fc)
        return checkpoint_wrapper(layer, cfg.offload_activations) if cfg.checkpoint_activations else layer

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        return_all_hiddens: bool = False,
        token_embeddings: Tensor | None = None,
    ) -> dict[str, Any]:
        """`src_tokens` is (batch, source), and `token_embeddings` (batch, source, dim)."""
        if self.return_fc:
            return super().forward(src_tokens, src_lengths, return_all_hiddens, token_embeddings)
        embeddings = self.embed_tokens(src_tokens) if token_embeddings is None else token_embeddings
        states: list[Tensor] = []
        output = self.output(self.read(self.embed(src_tokens, embeddings), states))
        if return_all_hiddens:
            output |= {"encoder_states": states, "encoder_embedding": [self.embed_scale * embeddings]}
        return output

    def embed(self, tokens: Tensor, embeddings: Tensor | None = None) -> Text:
        padding, (x, _) = tokens.eq(self.padding_idx), self.forward_embedding(tokens, embeddings)
        return Text(x.masked_fill(padding.unsqueeze(-1), 0).transpose(0, 1).contiguous(), padding)

    def read(self, text: Text, states: list[Tensor] | None = None) -> Text:
        """`states` collects the first layer's input and each layer's output."""
        states = [] if states is None else states
        states.append(text.states)
        for layer in self.layers:
            states.append(layer(states[-1], text.padding))
        return text.having(states[-1] if self.layer_norm is None else self.layer_norm(states[-1]))

    def output(self, text: Text) -> dict[str, Any]:
        return {
            "encoder_out": [text.states],
            "encoder_padding_mask": [text.padding],
            "encoder_embedding": [],
            "encoder_states": [],
            "fc_results": [],
            "src_tokens": [],
            "src_lengths": [(~text.padding).sum(dim=1, keepdim=True, dtype=torch.int32)],
        }


class Transformer(Backbone, TransformerModel):
    encoder_class: type[Encoder] = Encoder
    decoder_class: type[TransformerDecoderBase] = TransformerDecoderBase
    states_only = {"alignment_layer": -1}  # no layer has this number, so none gives its attention weights

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument(
            "--separate-embeddings",
            action="store_true",
            help="share only what the --share-* options name (default: all that the dictionaries allow)",
        )

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> Any:
        check_dictionaries(args, task)
        if not args.separate_embeddings:
            joined = task.source_dictionary == task.target_dictionary
            args.share_all_embeddings |= joined and args.encoder_embed_dim == args.decoder_embed_dim
            args.share_decoder_input_output_embed = True
        return super().build_model(args, task)

    @classmethod
    def build_encoder(cls, args: Any, src_dict: Dictionary, embed_tokens: nn.Embedding) -> Encoder:
        return cls.encoder_class(TransformerConfig.from_namespace(args), src_dict, embed_tokens)

    @classmethod
    def build_decoder(cls, args: Any, tgt_dict: Dictionary, embed_tokens: nn.Embedding) -> TransformerDecoderBase:
        cfg = TransformerConfig.from_namespace(args)
        return cls.decoder_class(cfg, tgt_dict, embed_tokens, no_encoder_attn=cfg.no_cross_attention)

    def new_decoder(self, args: Namespace, dictionary: Dictionary, words: nn.Embedding) -> TransformerDecoderBase:
        cfg = copy.copy(self.cfg)
        cfg.share_decoder_input_output_embed &= words.embedding_dim == cfg.decoder.output_dim
        return self.build_decoder(cfg, dictionary, words)

    def output_layer_of(self, decoder: TransformerDecoderBase) -> tuple[Tensor, None]:
        return decoder.output_projection.weight, None

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        # fairseq leaves these buffers uninitialised, so that equal models would not compare equal.
        for name, buffer in self.named_buffers():
            if name.endswith("._float_tensor"):
                buffer.zero_()
        return super().state_dict(*args, **kwargs)
