"""What the backbones share, and what a model gives the criterion."""

from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, FairseqIncrementalDecoder
from torch import Tensor, nn


class Dictionaries(NamedTuple):
    """All that fairseq's model builders read of a task."""

    source_dictionary: Dictionary
    target_dictionary: Dictionary


@dataclass(frozen=True)
class Text:
    """`states` is (time, batch, width), and `padding` (batch, time) is true at padding, on either side.

    `recurrent` is an LSTM's hidden and cell state, each (layers, batch, width). Before the encoder it is the
    state that the encoder starts from (None for zeros), and after it the one that the decoder starts from.
    """

    states: Tensor
    padding: Tensor
    recurrent: tuple[Tensor, Tensor] | None = None

    def having(self, states: Tensor) -> "Text":
        return replace(self, states=states)

    def mean(self) -> Tensor:
        """(batch, width): each sentence's mean state."""
        total = self.states.masked_fill(self.padding.t().unsqueeze(2), 0).sum(0)
        return total / (~self.padding).sum(1, keepdim=True)

    def followed_by(self, other: "Text") -> "Text":
        return Text(torch.cat([self.states, other.states]), torch.cat([self.padding, other.padding], 1), self.recurrent)


class Output(NamedTuple):
    """A teacher-forced pass, up to the output layer, which a criterion may compute together with its loss.

    states   (batch, time, dim)
    weight   (vocabulary, dim), with `bias` (vocabulary,); None for an adaptive softmax, which its criterion applies
    losses   further losses by name, each a sum over the batch
    means    values to log by name, each as a sum and a count
    """

    states: Tensor
    weight: Tensor | None
    bias: Tensor | None
    losses: dict[str, Tensor]
    means: dict[str, tuple[Tensor, Tensor]]

    def logits(self) -> Tensor:
        return self.states if self.weight is None else nn.functional.linear(self.states, self.weight, self.bias)


class Backbone(FairseqEncoderDecoderModel):
    """A translator whose encoder also takes `token_embeddings`.

    `encoder` and `decoder` have the stock model's weights under their stock names. A method keeps its own beside them.
    """

    loss_names: tuple[str, ...] = ()  # all that an `Output` of this model may hold
    mean_names: tuple[str, ...] = ()
    states_only: dict[str, Any] = {}  # options under which a decoder works out nothing else

    def new_decoder(self, args: Namespace, dictionary: Dictionary, words: nn.Embedding) -> FairseqIncrementalDecoder:
        """A decoder like the translator's, with fresh layers, which reads `words` and writes `dictionary`."""
        raise NotImplementedError

    def output_layer_of(self, decoder: FairseqIncrementalDecoder) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError

    def join_embeddings(self) -> None:
        """Let the decoder read the encoder's table, if the backbone keeps two by default and their widths agree."""

    @property
    def has_idle_parts(self) -> bool:
        """Whether a batch may leave some weights without a gradient."""
        return any(name not in ("encoder", "decoder") for name, _ in self.named_children())

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        target: Tensor | None = None,
        smoothing: float = 0.0,
        **options: Any,
    ) -> Any:
        """An `Output` if the `target` is given, and otherwise the logits, as fairseq's own tools expect.

        Tokens are (batch, time). `smoothing` is the criterion's, for a method's own losses.
        """
        if target is None:
            return super().forward(src_tokens, src_lengths, prev_output_tokens, **options)
        return self.decode(self.decoder, prev_output_tokens, self.encoder(src_tokens, src_lengths), target)

    def decode(self, decoder: Any, tokens: Tensor, encoder_out: Any, target: Tensor | None, **options: Any) -> Any:
        """The second half of `forward`, for a method that has its own first half."""
        if target is None:
            return decoder(tokens, encoder_out, **options)
        states, _ = decoder.extract_features(tokens, encoder_out, **self.states_only)
        layer = self.output_layer_of(decoder) if decoder.adaptive_softmax is None else (None, None)
        # DistributedDataParallel takes a weight for idle unless the output derives from it, as a view does.
        weight, bias = (None if part is None else part.view_as(part) for part in layer)
        return Output(states, weight, bias, {}, {})


def set_defaults(args: Namespace, **defaults: Any) -> None:
    for name, value in defaults.items():
        if getattr(args, name, None) is None:
            setattr(args, name, value)
