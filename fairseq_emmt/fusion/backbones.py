"""The two backbones, with the places at which a fusion method can act."""

from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from fairseq.models.lstm import LSTMCell, LSTMDecoder
from fairseq.models.transformer import TransformerDecoderBase
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from fairseq_emmt.core import lstm, transformer
from fairseq_emmt.core.model import Text
from fairseq_emmt.errors import InputError
from fairseq_emmt.fusion.base import Backbone, Fusion
from fairseq_emmt.fusion.batch import Batch
from fairseq_emmt.fusion.hooks import Fusing, HookedEncoder, batch_of


def _changing(module: nn.Module, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
    """To be entered for one call of a decoder only, since its embeddings may be the encoder's too."""
    return module.register_forward_hook(lambda _, inputs, output: change(output))


class HookedTransformerEncoder(HookedEncoder, transformer.Encoder):  # type: ignore[misc]
    def with_batch(self, output: dict[str, Any], batch: Batch) -> dict[str, Any]:
        return output | {"fusion": batch}


class HookedTransformerDecoder(TransformerDecoderBase):
    """With a method it gives no attention weights, since the method may have changed what they would point to."""

    fusion: Fusion | None = None

    def extract_features(
        self, tokens: Tensor, encoder_out: Any = None, incremental_state: Any = None, **options: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        if (fusion := self.fusion) is None or (batch := batch_of(encoder_out)) is None:
            return super().extract_features(tokens, encoder_out, incremental_state, **options)
        padding = tokens.eq(self.padding_idx)[:, 0 if incremental_state is None else -1 :]

        def amend(layer: int, _: nn.Module, args: Any, inputs: dict[str, Any], output: Any) -> Any:
            return fusion.decoder_context(layer, Text(inputs["query"], padding), output[0], batch), output[1]

        with ExitStack() as hooks:
            hooks.enter_context(_changing(self.embed_tokens, lambda x: fusion.target_embedding(x, batch)))
            for number, layer in enumerate(self.layers if fusion.overrides("decoder_context") else ()):
                hooks.enter_context(layer.encoder_attn.register_forward_hook(partial(amend, number), with_kwargs=True))
            return super().extract_features(tokens, encoder_out, incremental_state, **options | {"alignment_layer": -1})


class FusingTransformer(Fusing, transformer.Transformer):
    encoder_class, decoder_class = HookedTransformerEncoder, HookedTransformerDecoder

    def describe(self, args: Namespace, image_width: int) -> Backbone:
        cfg, encoder, decoder = self.cfg, self.encoder, self.decoder
        if cfg.encoder.layerdrop or cfg.decoder.layerdrop or cfg.checkpoint_activations:
            raise InputError("--fusion needs each layer to run once, so not with LayerDrop or --checkpoint-activations")

        def new_encoder(side: str) -> transformer.Encoder:
            part = {"source": encoder, "target": decoder}[side]
            words = part.embed_tokens
            if words.embedding_dim != cfg.encoder.embed_dim:
                words = self.build_embedding(args, part.dictionary, cfg.encoder.embed_dim)
            return self.build_encoder(cfg, part.dictionary, words)

        return Backbone(
            name="transformer",
            image=image_width,
            words=cfg.encoder.embed_dim,
            states=cfg.encoder.embed_dim,
            target=decoder.embed_tokens.embedding_dim,
            output=decoder.output_embed_dim,
            query=decoder.embed_dim,
            context=decoder.embed_dim,
            attentions=0 if cfg.no_cross_attention else len(decoder.layers),
            heads=cfg.decoder.attention_heads,
            word_scale=1.0,
            args=args,
            new_encoder=new_encoder,
            new_decoder=lambda: self.new_decoder(args, decoder.dictionary, decoder.embed_tokens),
        )


class HookedLSTMEncoder(HookedEncoder, lstm.Encoder):  # type: ignore[misc]
    def with_batch(self, output: tuple, batch: Batch) -> tuple:
        return *output, batch

    def align(self, tokens: Tensor, links: Tensor) -> Tensor:
        return links.gather(1, self.padding_last(tokens)[1])


class HookedLSTMDecoder(LSTMDecoder):
    fusion: Fusion | None = None

    def extract_features(self, tokens: Tensor, encoder_out: Any = None, incremental_state: Any = None) -> Any:
        if (fusion := self.fusion) is None:
            return super().extract_features(tokens, encoder_out, incremental_state)
        if (batch := batch_of(encoder_out)) is None:
            with _changing(self.embed_tokens, lambda x: nn.functional.pad(x, (0, fusion.appended))):
                return super().extract_features(tokens, encoder_out, incremental_state)
        paddings = iter(tokens.eq(self.dictionary.pad())[:, -1 if incremental_state else 0 :].split(1, 1))

        def amend(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            """The attention's last layer reads the context and the decoder's state, side by side."""
            context, hidden = inputs[0].unsqueeze(0).split([self.encoder_output_units, self.hidden_size], 2)
            return torch.cat([fusion.decoder_context(0, Text(hidden, next(paddings)), context, batch), hidden], 2)[0]

        with ExitStack() as hooks:
            hooks.enter_context(_changing(self.embed_tokens, lambda x: fusion.target_embedding(x, batch)))
            if fusion.overrides("decoder_context"):
                hooks.enter_context(self.attention.output_proj.register_forward_pre_hook(amend))
            return super().extract_features(tokens, encoder_out, incremental_state)[0], None


class FusingLSTM(Fusing, lstm.LSTM):
    encoder_class, decoder_class = HookedLSTMEncoder, HookedLSTMDecoder

    def describe(self, args: Namespace, image_width: int) -> Backbone:
        encoder, decoder = self.encoder, self.decoder

        def new_encoder(side: str) -> lstm.Encoder:
            part = {"source": encoder, "target": decoder}[side]
            return self.build_encoder(args, part.dictionary, part.embed_tokens, part.max_positions())

        return Backbone(
            name="lstm",
            image=image_width,
            words=encoder.embed_tokens.embedding_dim,
            states=encoder.output_units,
            target=decoder.embed_tokens.embedding_dim,
            output=args.decoder_out_embed_dim,
            query=decoder.hidden_size,
            context=encoder.output_units,
            attentions=int(decoder.attention is not None),
            heads=1,
            word_scale=lstm.embedding_range(args),
            args=args,
            new_encoder=new_encoder,
            new_decoder=lambda: self.build_decoder(args, decoder.dictionary, decoder.embed_tokens),
        )

    def add_fusion(self, args: Namespace) -> None:
        super().add_fusion(args)
        decoder = self.decoder
        if decoder.fusion is not None and decoder.fusion.appended:
            wider = LSTMCell(decoder.layers[0].input_size + decoder.fusion.appended, decoder.hidden_size)
            decoder.layers[0] = lstm.without_bias(wider)
