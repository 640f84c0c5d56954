"""DelMMT (Ive, Madhyastha and Specia 2019): one decoder writes a draft, and a second writes again, seeing the image.

The backbone's decoder is the second. Beside the source it attends, in its first three layers, to the draft's
embeddings and states, and in every layer to the grid. The first decoder is trained at the same time, on the
reference, and drafts greedily in training as it does in translation.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text
from fairseq_emmt.fusion.methods.parts import CrossAttention


class Deliberation(Fusion):
    reads = ("grid",)
    losses = ("draft",)
    replayable = False  # a draft ends when it ends

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        width, layers, heads = backbone.context, backbone.attentions, backbone.heads
        self.drafter, self.projection = backbone.new_decoder(), backbone.projection(width)
        self.memory = nn.Sequential(nn.Linear(backbone.target + backbone.output, width), backbone.dropout())
        self.queries = nn.Identity() if backbone.query == width else nn.Linear(backbone.query, width)
        self.to_draft = nn.ModuleList(CrossAttention(width, width, heads, 0.0) for _ in range(min(3, layers)))
        self.to_image = nn.ModuleList(CrossAttention(width, width, heads, 0.0) for _ in range(layers))

    def encode(self, encoder: Any, text: Text, batch: Batch) -> Text:
        text = encoder.read(text)
        source, words = encoder.output(text), self.drafter.dictionary
        if batch.target is not None:
            previous = batch.target.masked_fill(batch.target == words.eos(), words.pad()).roll(1, 1)
            previous[:, 0] = words.eos()
            logits = self.drafter.output_layer(self.drafter.extract_features(previous, source)[0]).float()
            loss = nn.CrossEntropyLoss(ignore_index=words.pad(), reduction="sum", label_smoothing=batch.smoothing)
            batch.add_loss("draft", loss(logits.flatten(0, 1), batch.target.flatten()))
        tokens, states = self._draft(source, longest=(~text.padding).sum(1) * 3 // 2 + 5)
        draft = self.memory(torch.cat([self.drafter.embed_tokens(tokens), states], 2))
        batch.memory |= {"draft": draft, "ended": tokens == words.pad()}
        batch.memory |= {"grid": self.projection(batch.vectors), "empty": batch.padding}
        return text

    @torch.no_grad()
    def _draft(self, source: Any, longest: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens (batch, time), padded after each draft's end, and the states that chose them. It has no dropout."""
        words, cache, states = self.drafter.dictionary, {}, []  # type: ignore[var-annotated]
        tokens, ended = torch.full_like(longest, words.eos()).unsqueeze(1), [torch.zeros_like(longest).bool()]
        self.drafter.eval()
        while not ended[-1].all():
            states.append(self.drafter.extract_features(tokens, source, cache)[0])
            logits = self.drafter.output_layer(states[-1])[:, 0]
            logits[:, words.pad()] = -torch.inf
            tokens = torch.cat([tokens, logits.argmax(1, keepdim=True)], 1)
            ended.append(ended[-1] | (tokens[:, -1] == words.eos()) | (len(states) >= longest))
        self.drafter.train(self.training)
        return tokens[:, 1:].masked_fill(torch.stack(ended[:-1], 1), words.pad()), torch.cat(states, 1)

    def decoder_context(self, layer: int, query: Text, context: Tensor, batch: Batch) -> Tensor:
        asking, memory = self.queries(query.states), batch.memory
        if layer < len(self.to_draft):
            context = context + self.to_draft[layer](asking, memory["draft"], memory["ended"])
        return context + self.to_image[layer](asking, memory["grid"], memory["empty"])
