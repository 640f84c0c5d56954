"""Where a fusion method meets a model. No code here or in a backbone knows one method from another.

The method is `model.fusion`, so the encoder and decoder keep their stock weights and names. They only refer to it.
"""

from argparse import Namespace
from typing import Any

import torch
from torch import Tensor

from fairseq_emmt.core import model as core
from fairseq_emmt.core.model import Text
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.fusion import fusion_of
from fairseq_emmt.fusion.base import Backbone, Fusion
from fairseq_emmt.fusion.batch import Batch
from fairseq_emmt.fusion.registry import suited_class
from fairseq_emmt.reconstruction.options import reconstruction_of

_IMAGE_INPUTS = ("images", "image_padding", "image_links")


class Fusing(core.Backbone):
    """A mixin for a backbone whose halves call a method's hooks. Without a method they are the backbone's own."""

    fusion: Fusion

    @property
    def gives_attention(self) -> bool:
        return self.decoder.fusion is None

    def describe(self, args: Namespace, image_width: int) -> Backbone:
        raise NotImplementedError

    def add_fusion(self, args: Namespace) -> None:
        """Add the method that the task recorded in `args`, if any."""
        settings = fusion_of(args)
        if settings is None:
            return
        backbone = self.describe(args, settings.sources[0].width)
        self.fusion = fusion = suited_class(settings.name, backbone.name)(backbone, **settings.options)
        if fusion.overrides("decoder_context") and not backbone.attentions:
            raise InputError(f"--fusion {settings.name} acts at the decoder's attention, and this decoder has none")
        if (rebuilding := reconstruction_of(args)) and rebuilding.scheme == "SS" and fusion.appended:
            raise InputError(f"--fusion {settings.name} widens the decoder that --scheme SS shares; use SR or T")
        self.loss_names, self.mean_names = fusion.losses, fusion.logs
        for half in [self.encoder] if fusion.training_only else [self.encoder, self.decoder]:
            vars(half)["fusion"] = fusion  # an assignment would make it a part of the module

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        target: Tensor | None = None,
        smoothing: float = 0.0,
        **options: Any,
    ) -> Any:
        """`options` may hold images, as `collate_images` gives them."""
        images = {name: options.pop(name) for name in _IMAGE_INPUTS if name in options}
        if self.encoder.fusion is None:
            return super().forward(src_tokens, src_lengths, prev_output_tokens, target, smoothing, **options)
        reference = target if self.training else None
        encoded = self.encoder(src_tokens, src_lengths, **images, target=reference, smoothing=smoothing)
        output = self.decode(self.decoder, prev_output_tokens, encoded, target, **options)
        if target is None:
            return output
        losses, means = batch_of(encoded).results(self.loss_names, self.mean_names)
        return output._replace(losses=losses, means=means)


class HookedEncoder:
    """A mixin for a backbone's encoder. Its output gains the `Batch`, for the decoder's hooks."""

    fusion: Fusion | None = None

    def with_batch(self, output: Any, batch: Batch) -> Any:
        raise NotImplementedError

    def align(self, tokens: Tensor, links: Tensor) -> Tensor:
        """`links` (batch, source), in the order in which `embed` gives the tokens."""
        return links

    def forward(
        self: Any,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        *,
        images: Tensor | None = None,
        image_padding: Tensor | None = None,
        image_links: Tensor | None = None,
        target: Tensor | None = None,
        smoothing: float = 0.0,
        **options: Any,
    ) -> Any:
        """The method takes no part where the embeddings are given, as in reconstruction."""
        fusion, size = self.fusion, len(src_tokens)
        if fusion is None or options.get("token_embeddings") is not None:
            return super().forward(src_tokens, src_lengths, **options)  # type: ignore[misc]
        text = self.embed(src_tokens)
        if images is None or image_padding is None:
            if fusion.needs_image:
                raise InputError(
                    "this model translates with an image, and was given none; use fairseq-generate with "
                    "--task multimodal_translation, or `emmt translate --images LIST`"
                )
            images, image_padding = fusion.centre.expand(size, 1, -1), text.padding.new_ones(size, 1)
        vectors = (images - fusion.centre).to(fusion.centre.dtype).mul_(~image_padding.unsqueeze(2) / fusion.spread)
        padding = torch.cat([image_padding.new_zeros(size, 1), image_padding[:, 1:]], 1)
        links = torch.full_like(src_tokens, -1) if image_links is None else self.align(src_tokens, image_links)
        batch = Batch(vectors, padding, ~image_padding.all(1), links, target, smoothing)
        fused = fusion.encode(self, text, batch)
        if target is not None:
            fusion.loss(fused, batch)
        # Under autocast a method's layers give bf16, where the backbone's own last step gives float32.
        dtype, last = fusion.centre.dtype, fused.recurrent
        fused = Text(fused.states.to(dtype), fused.padding, last and (last[0].to(dtype), last[1].to(dtype)))
        return self.with_batch(self.output(fused), batch)

    def reorder_encoder_out(self, encoder_out: Any, new_order: Tensor) -> Any:
        reordered, batch = super().reorder_encoder_out(encoder_out, new_order), batch_of(encoder_out)  # type: ignore[misc]
        return reordered if batch is None else self.with_batch(reordered, batch.reordered(new_order))


def batch_of(encoder_out: Any) -> Any:
    """The `Batch` in an encoder's output; None where no method took part."""
    return encoder_out.get("fusion") if isinstance(encoder_out, dict) else next(iter(encoder_out[4:]), None)
