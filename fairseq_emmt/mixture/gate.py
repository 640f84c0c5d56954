"""The mixture of experts of Effendi et al. (2020): frozen translators, weighed at each step by a gate."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from fairseq import utils
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, FairseqIncrementalDecoder
from torch import Tensor, nn

from fairseq_emmt.core.checkpoint import build_model
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import check_dictionaries

Memory = tuple[Tensor, Tensor]


class Gate(nn.Module):
    """From the experts' states, side by side, to the log of each expert's weight. It starts with equal weights."""

    def __init__(self, width: int, units: int, experts: int, dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, units, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(units, experts)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, states: Tensor) -> Tensor:
        """(batch, time, width) to (batch, time, experts)."""
        # oneDNN has no bf16 LSTM on many processors, and the weights differ too little for bf16 to tell.
        with torch.autocast(states.device.type, enabled=False):
            return self._weigh(self.lstm(states.to(self.output.weight.dtype))[0])

    def step(self, states: Tensor, memory: Memory | None) -> tuple[Tensor, Memory]:
        """One time step, (batch, width) to (batch, experts). `memory` is the last step's, each (batch, units)."""
        states = states.to(self.output.weight.dtype)
        if memory is None:
            zeros = states.new_zeros(len(states), self.lstm.hidden_size)
            memory = zeros, zeros
        # The whole-sequence kernel would lay out its weights anew at every step.
        memory = torch.lstm_cell(states, memory, *self.lstm.parameters())
        return self._weigh(memory[0]), memory

    def _weigh(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden.tanh())).float().log_softmax(-1)


class Frozen(nn.ModuleList):
    """Modules that get no gradient and never use dropout."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        super().__init__(modules)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "Frozen":
        return super().train(False)


class MixtureEncoder(FairseqEncoder):
    """Every expert reads the same source. The output is a list of theirs."""

    def __init__(self, experts: Sequence[FairseqEncoder]) -> None:
        super().__init__(experts[0].dictionary)
        self.experts: Any = Frozen(experts)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, states: Any = None, scores: Any = None) -> list[Any]:
        """Validation BLEU passes a batch's `states` and `scores` too, which a search has no use for."""
        return [expert(src_tokens, src_lengths) for expert in self.experts]

    def reorder_encoder_out(self, encoder_out: list[Any], new_order: Tensor) -> list[Any]:
        return [
            expert.reorder_encoder_out(own, new_order) for expert, own in zip(self.experts, encoder_out, strict=True)
        ]

    def max_positions(self) -> int:
        return min(expert.max_positions() for expert in self.experts)


class MixtureDecoder(FairseqIncrementalDecoder):
    gate: Gate

    def __init__(self, experts: Sequence[FairseqIncrementalDecoder]) -> None:
        super().__init__(experts[0].dictionary)
        self.experts: Any = Frozen(experts)

    def expert_states(self, tokens: Tensor, encoder_out: list[Any], caches: list[Any] | None = None) -> list[Tensor]:
        """What each expert passes to its output layer, (batch, time, its width)."""
        parts = zip(self.experts, encoder_out, caches or [None] * len(self.experts), strict=True)
        return [expert.extract_features(tokens, encoded, cache)[0] for expert, encoded, cache in parts]

    def expert_probabilities(self, states: list[Tensor], log: bool = False) -> Iterable[Tensor]:
        """Each expert's (batch, time, vocabulary), one at a time."""
        for expert, own in zip(self.experts, states, strict=True):
            yield expert.get_normalized_probs((expert.output_layer(own), None), log_probs=log)

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: list[Any], incremental_state: dict | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        """Log-probabilities (batch, time, vocabulary), and under `gate` the weights (batch, time, experts)."""
        if incremental_state is None:
            states = self.expert_states(prev_output_tokens, encoder_out)
            weights = self.gate(torch.cat(states, dim=-1)).exp()
        else:
            # An LSTM decoder takes any entry in its dict for its own, so each expert gets one to itself.
            own = incremental_state.setdefault("mixture", {"experts": [{} for _ in self.experts], "gate": None})
            states = [x[:, -1:] for x in self.expert_states(prev_output_tokens, encoder_out, own["experts"])]
            log_weights, own["gate"] = self.gate.step(torch.cat(states, dim=-1)[:, 0], own["gate"])
            weights = log_weights.exp().unsqueeze(1)
        mixed = weights.new_zeros(*weights.shape[:2], len(self.dictionary))
        for probabilities, weight in zip(self.expert_probabilities(states), weights.split(1, dim=-1), strict=True):
            mixed.addcmul_(probabilities, weight)
        # A search must be able to end a sentence at its length limit, however unlikely that is.
        return mixed.clamp_(min=torch.finfo(mixed.dtype).tiny).log(), {"attn": None, "gate": weights}

    def reorder_incremental_state_scripting(self, incremental_state: dict, new_order: Tensor) -> None:
        # The stock method visits every submodule with the one outer dict.
        if own := incremental_state.get("mixture"):
            for expert, cache in zip(self.experts, own["experts"], strict=True):
                expert.reorder_incremental_state_scripting(cache, new_order)
            own["gate"] = tuple(part.index_select(0, new_order) for part in own["gate"])

    def max_positions(self) -> int:
        return min(expert.max_positions() for expert in self.experts)


class Mixture(FairseqEncoderDecoderModel):
    """`args.expert_args` holds each expert's own settings, so that a checkpoint needs no other file."""

    gives_attention = False

    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--experts", metavar="A:B:...", help="the experts' checkpoints, read only in training")
        add("--gate-hidden-size", type=int, metavar="N", help="default: the width of the widest expert's state")
        add("--gate-dropout", type=float, metavar="P", help="default: 0.5")

    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> "Mixture":
        if not hasattr(args, "expert_args"):
            raise InputError("--arch moe_ensemble is trained with --task multi_source_paraphrase")
        if not 0 <= args.gate_dropout < 1 or (args.gate_hidden_size is not None and args.gate_hidden_size < 1):
            raise InputError("--gate-dropout must be at least 0 and below 1, and --gate-hidden-size at least 1")
        check_dictionaries(args, task)
        dictionaries = task.source_dictionary, task.target_dictionary
        experts = [build_model(Namespace(**settings), dictionaries) for settings in args.expert_args]
        model = cls(MixtureEncoder([e.encoder for e in experts]), MixtureDecoder([e.decoder for e in experts]))
        source, start = (torch.tensor([[dictionary.eos()]]) for dictionary in dictionaries)
        widths = [x.size(-1) for x in model.decoder.expert_states(start, model.encoder(source, torch.tensor([1])))]
        model.decoder.gate = Gate(sum(widths), args.gate_hidden_size or max(widths), len(experts), args.gate_dropout)
        return model

    @torch.no_grad()
    def consult(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """For a batch of pairs, the `states` and `scores` that `forward` can take in place of its tokens."""
        device = self.decoder.gate.output.weight.device
        batch = utils.apply_to_sample(lambda tensor: tensor.to(device), batch)
        inputs, target = batch["net_input"], batch["target"].unsqueeze(-1)
        encoded = self.encoder(inputs["src_tokens"], inputs["src_lengths"])
        states = self.decoder.expert_states(inputs["prev_output_tokens"], encoded)
        scores = [log_p.gather(-1, target) for log_p in self.decoder.expert_probabilities(states, log=True)]
        return torch.cat(states, dim=-1), torch.cat(scores, dim=-1)

    def forward(
        self,
        src_tokens: Tensor | None = None,
        src_lengths: Tensor | None = None,
        prev_output_tokens: Tensor | None = None,
        states: Tensor | None = None,
        scores: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Any]]:
        """Given `states` and `scores` no expert runs, and the output is only the right token's, (batch, time, 1)."""
        if states is None:
            return self.decoder(prev_output_tokens, self.encoder(src_tokens, src_lengths))
        return (self.decoder.gate(states) + scores).logsumexp(-1, keepdim=True), {"right_only": True}

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        output, extra = net_output[:2]
        # Normalising changes a whole distribution only where a search has divided it by a temperature.
        log_p = output if "right_only" in extra else output.log_softmax(-1)
        return log_p if log_probs else log_p.exp()

    def get_targets(self, sample: dict[str, Any], net_output: Any) -> Tensor:
        target, pad = sample["target"], self.decoder.dictionary.pad()
        return target.masked_fill(target != pad, 0) if "right_only" in net_output[1] else target
