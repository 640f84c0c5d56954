"""The pretrained backbone, with the places at which a fusion method can act: those of its encoder."""

import copy
from argparse import Namespace
from typing import Any

from torch import Tensor

from fairseq_emmt.errors import InputError
from fairseq_emmt.fusion.base import Backbone
from fairseq_emmt.fusion.batch import Batch
from fairseq_emmt.fusion.hooks import Fusing, HookedEncoder
from fairseq_emmt.pretrained.model import Encoder, Pretrained


class HookedPretrainedEncoder(HookedEncoder, Encoder):  # type: ignore[misc]
    def with_batch(self, output: dict[str, Any], batch: Batch) -> dict[str, Any]:
        return output | {"fusion": batch}

    def align(self, tokens: Tensor, links: Tensor) -> Tensor:
        return self.framed(tokens, links, *(links.new_full([len(ids)], -1) for ids in (self.before, self.after)))[0]


class FusingPretrained(Fusing, Pretrained):
    encoder_class = HookedPretrainedEncoder
    gives_attention = False

    def describe(self, args: Namespace, image_width: int) -> Backbone:
        encoder, words = self.encoder, self.encoder.embed_tokens
        widths = dict.fromkeys(("words", "states", "target", "output", "query", "context"), words.embedding_dim)

        def new_decoder() -> Any:
            raise InputError("--arch emmt_pretrained has no second decoder for a fusion method")

        return Backbone(
            name="pretrained",
            image=image_width,
            **widths,
            attentions=0,
            heads=encoder.stack.layers.config.num_attention_heads,
            word_scale=words.weight.std().item(),
            args=args,
            new_encoder=lambda side: copy.deepcopy(encoder, {id(words): words}),
            new_decoder=new_decoder,
        )
