"""A vocabulary, a model and a schedule that suit the amount of data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_emmt.training.options import Options

_COMMON = "--task emmt_multitask --augment --criterion label_smoothed_cross_entropy --lr-scheduler linear_epochs"
# From this many pairs on: layers, width, dropout, and tokens a batch.
_SCRATCH = {0: (2, 128, 0.25, 1000), 10_000: (4, 128, 0.15, 2000), 100_000: (4, 256, 0.1, 4000)}
STUDENT_BEAM = 1


class Amount(NamedTuple):
    """The training pairs, the tokens of all their sources, and those of the longest sentence on either side."""

    pairs: int
    tokens: int
    longest: int = 0


def amount_of(lengths: np.ndarray) -> Amount:
    """`lengths` is (2, pairs)."""
    return Amount(lengths.shape[1], int(lengths[0].sum()), int(lengths.max()))


def holdout(pairs: int) -> int:
    return max(1, min(1000, pairs // 10))


def subwords(captions: int) -> str:
    return f"bpe:{min(16_000, max(500, 100 * round(0.67 * math.sqrt(captions))))}"


def subwords_of_captions(captions: Sequence[str]) -> str:
    """Fewer than for real pairs, since each must be learnt from noisy ones, and several models pay for each."""
    characters = len({character for caption in captions for character in caption})
    return f"bpe:{characters + min(6000, max(500, 100 * round(0.2 * math.sqrt(len(captions)))))}"


def for_captions(captions: int) -> Options:
    """The size of all models that back-translate for each other, by the captions of the language that has more."""
    layers = 2 if captions < 50_000 else 3
    return Options.parse(
        f"--encoder-layers {layers} --decoder-layers {layers} --encoder-embed-dim 128 --encoder-ffn-embed-dim 256"
    )


def for_synthetic(amount: Amount, share: float) -> Options:
    """Few epochs, since a model that learns such pairs by heart learns their faults. They are a `share` of all."""
    epochs = round(min(30, max(1, 4 * (17_500 * share / amount.pairs) ** 0.5)))
    batch = max(250, amount.longest, min(1000 if amount.pairs < 50_000 else 2500, amount.tokens // 20))
    return Options.parse(f"--max-epoch {epochs} --max-tokens {batch} --dropout 0.1")


def for_real_pairs(pairs: int) -> Options:
    """After the synthetic ones. A few hundred would be learnt by heart, and all else forgotten."""
    return Options.parse("--max-epoch 1 --lr 0.0003 --dropout 0.1" if pairs < 1000 else "--max-epoch 4 --lr 0.001")


def subwords_of_student(pairs: int) -> str:
    """Few, since the output layer is most of a shallow decoder."""
    return f"bpe:{min(8000, int(subwords(pairs).partition(':')[2]))}"


def for_student(amount: Amount) -> Options:
    """The decoder runs once a word and the encoder once a sentence, so the depth goes there (Kasai et al. 2021)."""
    epochs = round(min(40, max(4, 8 * (60_000 / amount.pairs) ** 0.35)))
    return Options.parse(
        "--encoder-layers 3 --decoder-layers 1 --encoder-embed-dim 192 --encoder-ffn-embed-dim 512 --dropout 0.1 "
        f"--max-epoch {epochs}"
    )


def from_nothing(amount: Amount, own: Options) -> Options:
    """Here and below, the user's `own` options are laid over the result, and warm-up is chosen to suit them."""
    layers, width, _, _ = _scratch_size(amount)
    model = (
        f"--arch emmt_transformer --encoder-layers {layers} --decoder-layers {layers} --encoder-embed-dim {width} "
        f"--encoder-ffn-embed-dim {2 * width} --encoder-normalize-before --decoder-normalize-before"
    )
    return _with_muon(Options.parse(model), amount, own, 1)


def from_export(model: Options, amount: Amount, own: Options) -> Options:
    """For a model that was trained from nothing, which a higher rate or more epochs make forget what it knows."""
    return _with_muon(model, amount, own, 0.25)


def from_public(family: str, amount: Amount, own: Options) -> Options:
    """T5's weights are ten to a hundred times as large as the other families', and so take a larger rate."""
    options = Options.parse(
        f"{_COMMON} --arch emmt_pretrained --optimizer adam --weight-decay 0.01 --clip-norm 1 --batch-size 32 "
        f"--lr {0.0005 if family in ('t5', 'mt5') else 0.00005} --max-epoch {4 if amount.pairs < 1000 else 2} "
        "--save-interval-updates 200"
    )
    return _warmed_up(options, amount, own, 12, 500)


def _scratch_size(amount: Amount) -> tuple[int, int, float, int]:
    return _SCRATCH[max(least for least in _SCRATCH if least <= amount.pairs)]


def _with_muon(model: Options, amount: Amount, own: Options, effort: float) -> Options:
    """`effort` scales both the rate and the epochs."""
    _, _, dropout, batch = _scratch_size(amount)
    epochs = round(effort * min(60, 30 * (2000 / amount.pairs) ** 0.235))
    # The fewest pairs still need some hundred updates, but fairseq skips a pair that is longer than a batch.
    batch = max(250, amount.longest, min(batch, amount.tokens // 20))
    options = Options.parse(
        f"{_COMMON} --dropout {dropout} --attention-dropout 0 --activation-dropout 0 --stand-ins --label-smoothing 0.1 "
        f"--optimizer muon --adam-betas '(0.9, 0.98)' --weight-decay 0.1 --lr {0.004 * effort} --max-tokens {batch} "
        f"--max-epoch {epochs} --save-interval-updates 1000"
    )
    return _warmed_up(model | options, amount, own, 7, 1000)


def _warmed_up(options: Options, amount: Amount, own: Options, parts: int, most: int) -> Options:
    """With the first of so many `parts` of the run as its warm-up."""
    warm_up = max(1, min(most, updates(options | own, amount) // parts))
    return options | Options.parse(f"--warmup-updates {warm_up}")


def updates(options: Options, amount: Amount) -> int:
    """About how many a run has, not counting padding or the second task."""
    limits = ((amount.tokens, options.number("--max-tokens")), (amount.pairs, options.number("--batch-size")))
    batches = max((total / limit for total, limit in limits if limit > 0), default=1)
    by_epochs = options.number("--max-epoch") * batches / max(1, options.number("--update-freq"))
    return int(min((limit for limit in (by_epochs, options.number("--max-update")) if limit > 0), default=0))


def smaller_batches(options: Options, amount: Amount) -> Options | None:
    """The same updates, each from twice as many batches of half the size. None if a pair would no longer fit."""
    least = {"--max-tokens": amount.longest, "--batch-size": 1}
    halves = {name: int(options.number(name)) // 2 for name in least if name in options}
    if not (halved := [f"{name} {half}" for name, half in halves.items() if half >= least[name]]):
        return None
    return options | Options.parse(" ".join([*halved, f"--update-freq {2 * int(options.number('--update-freq', 1))}"]))
