"""fairseq's beam search with its finished hypotheses kept in tensors.

The stock search handles each of them in Python, and on a GPU waits for the device several times for each.
"""

from typing import Any

import torch
from fairseq.search import BeamSearch
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator
from torch import Tensor

Hypothesis = dict[str, Any]


class BatchedSearch(SequenceGenerator):
    """Gives the same tokens and scores, but no attention weights."""

    @classmethod
    def replacing(cls, generator: Any) -> Any:
        """`generator` as one of ours, if it is plain beam search."""
        if (
            type(generator) is SequenceGenerator
            and type(generator.search) is BeamSearch
            and not (generator.match_source_len or generator.repeat_ngram_blocker or generator.lm_model)
            and generator.model.has_incremental_states()
            and 2 * generator.beam_size < generator.vocab_size
            and generator.token_indices_to_suppress is None
        ):
            generator.__class__ = cls
        return generator

    def _generate(
        self, sample: dict[str, Any], prefix_tokens: Any = None, constraints: Any = None, bos_token: Any = None
    ) -> list[list[Hypothesis]]:
        if prefix_tokens is not None or constraints is not None or bos_token is not None:
            return super()._generate(sample, prefix_tokens, constraints, bos_token)
        source, beam = sample["net_input"]["src_tokens"], self.beam_size
        longest = min(int(self.max_len_a * source.size(1) + self.max_len_b), self.max_len - 1)
        sentences = torch.arange(len(source), device=source.device)  # those still being searched
        finished = _Finished(len(source), beam, longest + 1, source.device)
        states: list[dict] = [{} for _ in self.model.models]
        encoded = self.model.forward_encoder(sample["net_input"])
        encoded = self.model.reorder_encoder_out(encoded, sentences.repeat_interleave(beam))
        tokens = source.new_full((len(source), beam, 1), self.eos)
        # Each hypothesis's score after each token. All beams start alike, so only the first may grow.
        history = torch.full(tokens.shape, -torch.inf, device=source.device)
        history[:, 0] = 0
        for step in range(longest + 1):
            log_p = self._predicted(tokens.flatten(0, 1), encoded, states)
            totals = self._allowed(log_p, step, longest).unflatten(0, (-1, beam)).add_(history[:, :, -1:])
            # At most `beam` candidates end here, so twice as many leave enough to go on with.
            scores, choices = totals.flatten(1).topk(2 * beam)
            parents, words = choices // self.vocab_size, choices % self.vocab_size  # (sentences, 2 * beam)
            tokens = torch.cat([_pick(tokens, parents), words.unsqueeze(2)], dim=2)
            history = torch.cat([_pick(history, parents), scores.unsqueeze(2)], dim=2)
            ends = (words == self.eos) & (scores > -torch.inf)
            unfinished = finished.add(sentences, ends[:, :beam], tokens[:, :beam, 1:], history[:, :beam, 1:])
            left = unfinished.nonzero().squeeze(1)  # the step's only wait for a GPU
            if len(left) == 0 or step == longest:
                break
            going = ends.to(torch.uint8).argsort(dim=1, stable=True)[:, :beam]
            tokens, history = _pick(tokens, going)[left], _pick(history, going)[left]
            order = (parents.gather(1, going)[left] + beam * left.unsqueeze(1)).flatten()
            if beam > 1 or len(left) < len(sentences):
                self.model.reorder_incremental_state(states, order)
            if len(left) < len(sentences):  # a sentence's beams all read the same source
                encoded, sentences = self.model.reorder_encoder_out(encoded, order), sentences[left]
        return finished.ranked(self.len_penalty if self.normalize_scores else 0.0)

    def _predicted(self, tokens: Tensor, encoded: list[Any], states: list[dict]) -> Tensor:
        """The log of the models' mean probabilities, (hypotheses, vocabulary)."""
        if len(states) == 1:
            return self.model.forward_decoder(tokens, encoded, states, self.temperature)[0]
        # fairseq stacks the models' outputs for a logsumexp, which takes a quarter of the search's time on a CPU.
        total = tokens.new_zeros(len(tokens), self.vocab_size, dtype=torch.float32)
        for model, source, state in zip(self.model.models, encoded, states, strict=True):
            total += EnsembleModel([model]).forward_decoder(tokens, [source], [state], self.temperature)[0].softmax(1)
        return total.div_(len(states)).clamp_(min=torch.finfo(total.dtype).tiny).log_()

    def _allowed(self, log_p: Tensor, step: int, longest: int) -> Tensor:
        """`log_p` (hypotheses, vocabulary), under the rules on length and on special symbols."""
        log_p = log_p.float().nan_to_num_(nan=-torch.inf, neginf=-torch.inf)
        log_p[:, self.pad].fill_(-torch.inf)
        log_p[:, self.unk].sub_(self.unk_penalty)
        if step >= longest:
            log_p[:, : self.eos].fill_(-torch.inf)
            log_p[:, self.eos + 1 :].fill_(-torch.inf)
        if step < self.min_len:
            log_p[:, self.eos].fill_(-torch.inf)
        return log_p


def _pick(rows: Tensor, which: Tensor) -> Tensor:
    """From `rows` (sentences, candidates, time), those that `which` (sentences, count) names."""
    return rows.take_along_dim(which.unsqueeze(2), dim=1)


class _Finished:
    """The first `beam` hypotheses to end for each sentence. One more slot takes what is thrown away."""

    def __init__(self, sentences: int, beam: int, longest: int, device: torch.device) -> None:
        self.beam = beam
        self.counts = torch.zeros(sentences, dtype=torch.long, device=device)
        self.lengths = self.counts.new_zeros(sentences, beam + 1)
        self.tokens = self.counts.new_zeros(sentences, beam + 1, longest)
        self.history = torch.zeros(self.tokens.shape, device=device)

    def add(self, sentences: Tensor, ends: Tensor, tokens: Tensor, history: Tensor) -> Tensor:
        """Keep the candidates (sentences, beam, time) that `ends` marks, and say which sentences need more."""
        counts = (self.counts[sentences].unsqueeze(1) + ends.cumsum(1)).clamp(max=self.beam + 1)
        rows, slots, length = sentences.unsqueeze(1), torch.where(ends, counts - 1, self.beam), tokens.size(2)
        self.tokens[rows, slots, :length] = tokens
        self.history[rows, slots, :length] = history
        self.lengths[rows, slots] = torch.full_like(slots, length)
        self.counts[sentences] = counts[:, -1]
        return counts[:, -1] < self.beam

    def ranked(self, length_penalty: float) -> list[list[Hypothesis]]:
        """Each sentence's hypotheses in fairseq's form, best first, on the CPU."""
        lengths, tokens, history = (x[:, : self.beam].cpu() for x in (self.lengths, self.tokens, self.history))
        totals = history.gather(2, (lengths - 1).clamp(min=0).unsqueeze(2)).squeeze(2)
        scores = (totals / lengths**length_penalty).masked_fill(lengths == 0, -torch.inf)
        steps = history.diff(dim=2, prepend=torch.zeros_like(history[:, :, :1]))
        orders, sizes, nothing = scores.argsort(dim=1, descending=True).tolist(), lengths.tolist(), torch.empty(0)
        return [
            [
                {
                    "tokens": tokens[row, slot, :length],
                    "score": scores[row, slot],
                    "positional_scores": steps[row, slot, :length],
                    "attention": nothing,
                    "alignment": nothing,
                }
                for slot in order
                if (length := sizes[row][slot])
            ]
            for row, order in enumerate(orders)
        ]
