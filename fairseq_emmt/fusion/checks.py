"""`emmt check-fusion`: what every method has to keep to, tried on a tiny model and made-up sentences."""

import copy
import io
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.data import Dictionary
from fairseq.data.data_utils import collate_tokens
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from fairseq_emmt.core.checkpoint import build_model, model_args, restore_model
from fairseq_emmt.core.model import Dictionaries
from fairseq_emmt.errors import InputError
from fairseq_emmt.fast.graphs import can_replay
from fairseq_emmt.fast.search import BatchedSearch
from fairseq_emmt.fast.step import TunedCriterion, batch_sums
from fairseq_emmt.fast.tuning import tune
from fairseq_emmt.formats.checkpoints import start_record
from fairseq_emmt.formats.fusion import FeatureSource, FusionSettings, record_fusion
from fairseq_emmt.fusion.dataset import collate_images
from fairseq_emmt.fusion.registry import fusion_class, read_options

# The widths differ, so that a method which takes one for another fails.
BACKBONES: dict[str, dict[str, Any]] = {
    "lstm": {"encoder_embed_dim": 12, "encoder_hidden_size": 7, "decoder_embed_dim": 10, "decoder_hidden_size": 16},
    "transformer": {"encoder_embed_dim": 16, "decoder_embed_dim": 24, "encoder_ffn_embed_dim": 20},
}
# fairseq's fixed positions keep a shape in a tensor, which would look like a wait for the GPU.
BACKBONES["transformer"] |= {"encoder_learned_pos": True, "decoder_learned_pos": True}
_WIDTH, _SENTENCES, _NO_IMAGE = 18, 5, 2
_SLOTS = {"global": 1, "classes": 1, "grid": 4, "patches": 5, "regions": 3}
_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "_unique2", "equal"}


class Broken(Exception):
    pass


def check_fusion(name: str, options: str = "", backbones: Sequence[str] = tuple(BACKBONES)) -> Iterator[tuple]:
    """For each backbone that the method suits and each check: the backbone, the check, and the fault or None."""
    suited = [backbone for backbone in backbones if backbone not in fusion_class(name).unsuited]
    for backbone in suited:
        with torch.random.fork_rng([]):
            torch.manual_seed(1)
            trial = Trial(name, options, backbone)
            results = [(backbone, check.__doc__, _fault(check, trial)) for check in _CHECKS]
        yield from results


def _fault(check: Callable[["Trial"], None], trial: "Trial") -> str | None:
    try:
        check(trial)
    except InputError:
        raise
    except Broken as error:
        return str(error)
    except Exception as error:  # in a user's hook, most likely
        return f"{type(error).__name__}: {error}"
    return None


class Trial:
    """A model with the method, and a few sentences of unequal lengths, one of which has no image."""

    def __init__(self, name: str, options: str, backbone: str, **settings: Any) -> None:
        method, self.words = fusion_class(name), Dictionary()
        for number in range(20):
            self.words.add_symbol(f"w{number}")
        sizes = {
            "encoder_layers": 2,
            "decoder_layers": 2,
            "dropout": 0.1,
            "criterion": None,
            **BACKBONES[backbone],
            **settings,
        }
        args = Namespace(arch=f"emmt_{backbone}", max_source_positions=64, max_target_positions=64, **sizes)
        self.args = model_args({"args": args}, name)
        start_record(self.args, Dictionaries(self.words, self.words))
        sources = [FeatureSource(kind, kind, _WIDTH, _SLOTS[kind]) for kind in method.reads]
        record_fusion(self.args, FusionSettings(name, method.needs_image, sources, read_options(name, options)))
        self.model, self.method = build_model(self.args, [self.words] * 2), method
        self.sources, self.targets = ([self._sentence(3 + n * k % 5) for n in range(_SENTENCES)] for k in (2, 3))
        self.images = self.draw_images(1)

    def _sentence(self, length: int) -> Tensor:
        tokens = torch.randint(self.words.nspecial, len(self.words), (length,))
        tokens[-1] = self.words.eos()
        return tokens

    def draw_images(self, seed: int) -> list[list[np.ndarray]]:
        rng = np.random.default_rng(seed)

        def count(kind: str, sentence: int) -> int:
            return 0 if sentence == _NO_IMAGE else 1 + sentence % _SLOTS[kind] if kind == "regions" else _SLOTS[kind]

        return [[rng.normal(size=(count(k, n), _WIDTH)) / 4 for n in range(_SENTENCES)] for k in self.method.reads]

    def inputs(self, rows: Sequence[int] = range(_SENTENCES), left: bool = True, images: Any = None) -> dict:
        """A `net_input`, with its `target`."""
        pad, eos, groups = self.words.pad(), self.words.eos(), images or self.images
        sources, targets = ([side[row] for row in rows] for side in (self.sources, self.targets))
        links = [torch.arange(1, len(self.sources[row]) + 1) % (len(groups[-1][row]) + 1) - 1 for row in rows]
        chosen = [[group[row] for row in rows] for group in groups]
        return {
            "src_tokens": collate_tokens(sources, pad, left_pad=left),
            "src_lengths": torch.tensor([len(source) for source in sources]),
            "prev_output_tokens": collate_tokens(targets, pad, eos, move_eos_to_beginning=True),
            "target": collate_tokens(targets, pad),
            **collate_images(chosen, links if self.method.reads[-1] == "regions" else None, left_pad=left),
        }

    def sums(self, inputs: dict, model: Any = None, rdrop: float = 0.0) -> dict[str, Tensor]:
        """A training pass's loss and logged values."""
        stock = LabelSmoothedCrossEntropyCriterion(Dictionaries(self.words, self.words), False, 0.1)
        return batch_sums(TunedCriterion(stock, rdrop), (model or self.model).train(), inputs)

    @torch.no_grad()
    def scores(self, inputs: dict, model: Any = None) -> list[Tensor]:
        """The log-probability of each token of each target, by teacher forcing."""
        target = inputs["target"]
        logits = (model or self.model).eval()(**{k: v for k, v in inputs.items() if k != "target"})[0]
        found = logits.log_softmax(2).gather(2, target.unsqueeze(2)).squeeze(2)
        return [row[real] for row, real in zip(found, target != self.words.pad(), strict=True)]


def _same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return all(torch.allclose(a, b, atol=2e-4, rtol=1e-4) for a, b in zip(first, second, strict=True))


def _expect(holds: Any, fault: str) -> None:
    if not holds:
        raise Broken(fault)


def _learns(trial: Trial) -> None:
    """training reaches every weight and lowers the loss"""
    model, inputs = trial.model, trial.inputs()
    tune(model)
    before, optimizer = torch.cat(trial.scores(inputs)).sum(), torch.optim.Adam(model.parameters(), 0.01, fused=True)
    for step in range(6):
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=step == 0):
            loss = trial.sums(inputs)["loss"]
        _expect(loss.isfinite(), "the loss is not finite")
        loss.backward()
        idle = [name for name, weight in model.fusion.named_parameters() if weight.grad is None]
        _expect(not idle, f"no gradient reaches {', '.join(idle)}")
        optimizer.step()
    _expect(torch.cat(trial.scores(inputs)).sum() > before, "the targets became no likelier")


def _reloads(trial: Trial) -> None:
    """a saved model gives the same scores when loaded"""
    torch.save(trial.model.state_dict(), file := io.BytesIO())
    weights = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    loaded = restore_model(copy.copy(trial.args), weights, [trial.words] * 2, "the saved model")
    inputs = trial.inputs()
    _expect(_same(trial.scores(inputs), trial.scores(inputs, loaded)), "keep all state in parameters or buffers")


def _searches(trial: Trial) -> None:
    """the scores of beam search, step by step, equal teacher-forced ones"""
    inputs, words = trial.inputs(), trial.words
    net_input = {name: value for name, value in inputs.items() if name != "target"}
    for change in (lambda stock: stock, BatchedSearch.replacing):
        search = change(SequenceGenerator([trial.model], words, beam_size=3, max_len_b=6))
        found = [beams[-1] for beams in search.generate([trial.model], {"net_input": net_input})]
        outputs = [hypothesis["tokens"] for hypothesis in found]
        previous = collate_tokens(outputs, words.pad(), words.eos(), move_eos_to_beginning=True)
        forced = trial.scores(
            {**inputs, "prev_output_tokens": previous, "target": collate_tokens(outputs, words.pad())}
        )
        stepwise = [hypothesis["positional_scores"] for hypothesis in found]
        _expect(_same(stepwise, forced), "a decoder's hook may use only its own step and `batch.memory`")


def _ignores_padding(trial: Trial) -> None:
    """padding and the order of a batch change nothing"""
    alone = [trial.scores(trial.inputs([row]))[0] for row in range(_SENTENCES)]
    for left, rows in ((True, range(_SENTENCES)), (False, range(_SENTENCES)[::-1])):
        together = trial.scores(trial.inputs(rows, left))
        _expect(_same(together, [alone[row] for row in rows]), "a sentence scores otherwise in a batch than alone")


def _reads_as_it_says(trial: Trial) -> None:
    """the image changes the scores exactly when the method says that it needs one"""
    inputs = trial.inputs()
    own, other = trial.scores(inputs), trial.scores(trial.inputs(images=trial.draw_images(2)))
    for row, (a, b) in enumerate(zip(own, other, strict=True)):
        changed, needed = not torch.equal(a, b), trial.method.needs_image and row != _NO_IMAGE
        _expect(changed == needed, f"another image changes {'the scores' if changed else 'nothing'}")
    if not trial.method.needs_image:
        text = {name: value for name, value in inputs.items() if not name.startswith("image")}
        _expect(_same(own, trial.scores(text)), "the scores differ without an image")


class _Watch(TorchDispatchMode):
    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.overloadpacket.__name__
        masked = name.startswith("index") and isinstance(args[1], list)
        masked = masked and any(index is not None and index.dtype == torch.bool for index in args[1])
        _expect(not (masked or name in _WAITING), f"torch's {name} involves the host; avoid it, or unset `replayable`")
        return function(*args, **(kwargs or {}))


def _replays(trial: Trial) -> None:
    """a training pass never waits for a GPU, unless the method says so"""
    if can_replay(trial.model):
        inputs = trial.inputs()
        model = copy.deepcopy(trial.model).double()  # which the CPU's own kernels leave alone
        with _Watch():
            model.train()(**inputs)


_CHECKS = (_learns, _reloads, _searches, _ignores_padding, _reads_as_it_says, _replays)
