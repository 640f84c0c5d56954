"""DATT (Calixto, Liu and Campbell 2017): the decoder also attends to the grid, through a scalar gate β = σ(w s + b)."""

from torch import Tensor, nn

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text
from fairseq_emmt.fusion.methods.parts import GridAttention


class DoublyAttentive(Fusion):
    reads = ("grid",)
    logs = ("gate",)

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.attention = GridAttention(backbone)
        self.gates = nn.ModuleList(nn.Linear(backbone.query, 1) for _ in range(backbone.attentions))

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        self.attention.remember(batch)
        return text

    def decoder_context(self, layer: int, query: Text, context: Tensor, batch: Batch) -> Tensor:
        gate = self.gates[layer](query.states).sigmoid()
        batch.log("gate", gate, query.padding)
        return context + gate * self.attention(layer, query, batch)
