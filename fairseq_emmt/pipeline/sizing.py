"""A vocabulary, a model and a schedule that suit the amount of data, and the time that they will take."""

import math
import time

_COMMON = "--task emmt_multitask --criterion label_smoothed_cross_entropy --lr-scheduler linear_epochs"
# From this many pairs on: layers, width, dropout, and tokens a batch.
_SCRATCH = {0: (2, 128, 0.25, 1000), 10_000: (4, 128, 0.15, 2000), 100_000: (4, 256, 0.1, 4000)}
_SENTENCES = 32  # in a batch of a public model
_IMAGE_FLOP = 1.5e11  # to detect an image's boxes and extract their vectors
_EFFICIENCY = 0.5  # of training, against one large product


def holdout(pairs: int) -> int:
    return max(1, min(1000, pairs // 10))


def subwords(captions: int) -> str:
    return f"bpe:{min(16_000, max(500, 100 * round(0.67 * math.sqrt(captions))))}"


def _scratch_size(pairs: int) -> tuple[int, int, float, int]:
    return _SCRATCH[max(least for least in _SCRATCH if least <= pairs)]


def scratch_weights(pairs: int, vocabulary: int) -> int:
    layers, width, _, _ = _scratch_size(pairs)
    return width * (20 * width * layers + vocabulary)


def scratch_options(pairs: int, tokens: int) -> str:
    """`tokens` is the number in all the translations."""
    layers, width, dropout, batch = _scratch_size(pairs)
    epochs = min(60, round(30 * (2000 / pairs) ** 0.235))
    batch = max(250, min(batch, tokens // 20))  # the fewest pairs still need some hundred updates
    warm_up = max(1, min(1000, epochs * tokens // batch // 7))
    return (
        f"{_COMMON} --arch emmt_transformer --encoder-layers {layers} --decoder-layers {layers} "
        f"--encoder-embed-dim {width} --encoder-ffn-embed-dim {2 * width} --encoder-normalize-before "
        f"--decoder-normalize-before --dropout {dropout} --attention-dropout 0 --activation-dropout 0 --stand-ins "
        f"--label-smoothing 0.1 --optimizer muon --adam-betas '(0.9, 0.98)' --weight-decay 0.1 --lr 0.004 "
        f"--max-tokens {batch} --warmup-updates {warm_up} --max-epoch {epochs}"
    )


def pretrained_options(pairs: int, family: str) -> str:
    """T5's weights are ten to a hundred times as large as the other families', and so take a larger rate."""
    epochs = 4 if pairs < 1000 else 2
    warm_up = max(1, min(500, epochs * pairs // _SENTENCES // 12))
    return (
        f"{_COMMON} --arch emmt_pretrained --optimizer adam --weight-decay 0.01 --clip-norm 1 "
        f"--lr {0.0005 if family in ('t5', 'mt5') else 0.00005} --batch-size {_SENTENCES} "
        f"--warmup-updates {warm_up} --max-epoch {epochs}"
    )


def minutes(weights: int, tokens: int, images: int) -> int:
    """A rough time for passing `tokens` through `weights` in training and reading `images`, by this machine's speed."""
    import torch

    from fairseq_emmt.core.device import best_device

    size = 4096 if best_device().type == "cuda" else 768
    matrix = torch.ones(size, size, device=best_device())
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - start)
    speed = 2 * size**3 / min(seconds)
    return math.ceil((6 * weights * tokens / _EFFICIENCY + _IMAGE_FLOP * images) / speed / 60)
