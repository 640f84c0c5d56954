"""The interface between a backbone and a way to use the image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.modules import FairseqDropout
from torch import Tensor, nn

from fairseq_emmt.core.model import Text
from fairseq_emmt.fusion.batch import Batch


@dataclass(frozen=True)
class Backbone:
    """What a method may know of the model that it joins.

    name               `lstm`, `transformer` or `pretrained`
    image              a feature vector's width
    words, states      the widths that the encoder reads and writes
    target, output     the widths of the decoder's embeddings, and of what its output layer reads
    query, context     the widths of what the decoder asks of the source, and of the answer
    attentions, heads  how many of the decoder's layers attend to the source, and with how many heads
    word_scale         the usual size of a number in what the encoder reads
    args               fairseq's settings of the model
    new_encoder        makes another encoder, with fresh layers and the embeddings of the `source` or `target`
    new_decoder        makes another decoder, likewise
    """

    name: str
    image: int
    words: int
    states: int
    target: int
    output: int
    query: int
    context: int
    attentions: int
    heads: int
    word_scale: float
    args: Any
    new_encoder: Callable[[str], Any]
    new_decoder: Callable[[], Any]

    def dropout(self) -> nn.Module:
        return FairseqDropout(self.args.dropout)

    def projection(self, width: int, scale: float = 0.1) -> nn.Module:
        """An affine map from feature vectors, whose numbers start at about the size `scale`, and then dropout."""
        linear = nn.Linear(self.image, width)
        nn.init.normal_(linear.weight, std=scale)
        nn.init.zeros_(linear.bias)
        return nn.Sequential(linear, FairseqDropout(self.args.object_dropout))


class Fusion(nn.Module):
    """A method overrides the hooks that it needs. The keyword arguments of its `__init__` are its options.

    On a GPU a training pass is recorded and replayed, so a hook may not read a tensor's values on the host, or
    make a tensor there. A method that has to sets `replayable` to False.
    """

    reads: tuple[str, ...] = ("global",)  # kinds of features, whose slots follow one another
    needs_image = True  # when it translates
    unsuited: dict[str, str] = {}  # backbones that its equations do not allow, each with the reason
    losses: tuple[str, ...] = ()  # the names that it gives to `Batch.add_loss`
    logs: tuple[str, ...] = ()  # and to `Batch.log`
    appended = 0  # how much `target_embedding` widens an LSTM's input
    replayable = True

    centre: Tensor
    spread: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        # An affine map absorbs both, but they let one learning rate suit the features of any network.
        self.register_buffer("centre", torch.zeros(backbone.image))
        self.register_buffer("spread", torch.ones(()))

    def encode(self, encoder: Any, text: Text, batch: Batch) -> Text:
        """From embeddings to the states that the decoder attends to. `encoder.read(text)` is the backbone's way."""
        return self.after_encoder(encoder.read(self.before_encoder(text, batch)), batch)

    def before_encoder(self, text: Text, batch: Batch) -> Text:
        """On the embeddings, which have had their positions and dropout. An LSTM's padding must stay on the right."""
        return text

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        return text

    def target_embedding(self, embeddings: Tensor, batch: Batch) -> Tensor:
        """On the decoder's embeddings (batch, time, target): all of a sentence's, or the newest alone."""
        return embeddings

    def decoder_context(self, layer: int, query: Text, context: Tensor, batch: Batch) -> Tensor:
        """On what the decoder's attention found in the source, (time, batch, context), for some or all steps."""
        return context

    def loss(self, text: Text, batch: Batch) -> None:
        """In training, after `encode`: the place for losses that leave the translator as it is."""

    def overrides(self, *hooks: str) -> bool:
        return any(getattr(type(self), hook) is not getattr(Fusion, hook) for hook in hooks)

    @property
    def training_only(self) -> bool:
        """Whether the backbone translates just as well without this module."""
        return not self.overrides("encode", "before_encoder", "after_encoder", "target_embedding", "decoder_context")

    def calibrate(self, sample: Tensor) -> None:
        """Before training, from some of its vectors (count, width)."""
        self.centre.copy_(sample.mean(0))
        self.spread.fill_((sample - self.centre).square().sum(1).mean().sqrt().item() or 1.0)
