"""dec-init and encdec-init (Caglayan et al. 2017): an LSTM starts from g(v) = tanh(W v + b).

The original has GRUs. An LSTM keeps its memory in its cell, so g(v) is both its hidden and its cell state.
"""

from dataclasses import replace

from torch import Tensor, nn

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text

_NO_STATE = {"transformer": "the image becomes a recurrent network's first state, and a Transformer has none"}


class _State(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.projection, self.layers = backbone.projection(backbone.states), backbone.args.encoder_layers

    def forward(self, batch: Batch) -> Tensor:
        """(layers, batch, states)"""
        return self.projection(batch.vector).tanh().expand(self.layers, -1, -1)


class DecoderInit(Fusion):
    unsuited = _NO_STATE

    def __init__(self, backbone: Backbone, add: bool = False) -> None:
        """With `add`, g(v) joins the encoder's last state instead of replacing it: IMG_D of Calixto et al. (2017)."""
        super().__init__(backbone)
        self.state, self.add = _State(backbone), add

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        state = self.state(batch)
        hidden, cell = text.recurrent if self.add and text.recurrent else (0, 0)
        return replace(text, recurrent=(hidden + state, cell + state))


class EncoderDecoderInit(Fusion):
    unsuited = _NO_STATE

    def __init__(self, backbone: Backbone, decoder: bool = True) -> None:
        """Without `decoder`, only the encoder starts from the image: IMG_E of Calixto et al. (2017)."""
        super().__init__(backbone)
        self.encoder_state = _State(backbone)
        self.decoder_state = _State(backbone) if decoder else None

    def before_encoder(self, text: Text, batch: Batch) -> Text:
        return replace(text, recurrent=(self.encoder_state(batch),) * 2)

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        return text if self.decoder_state is None else replace(text, recurrent=(self.decoder_state(batch),) * 2)
