"""What the demo prints."""

from fairseq_emmt.demo.pipeline import SYSTEMS, DemoResult

_EXAMPLES = 3


def summarize(result: DemoResult) -> str:
    right, random = result.systems["vo"], result.systems["ro"]
    lines = [
        "",
        f"Results on {len(result.sources)} unseen scenes. The data is SYNTHETIC: drawn shapes with captions from a",
        "template. The scores show that the pipeline works, and say nothing about real translation.",
        "",
        f"{'system':<26}{'BLEU':>7}{'chrF':>7}{'hidden words rebuilt':>23}",
    ]
    for name, system in result.systems.items():
        rebuilt = "-" if system.hidden_words_right is None else f"{system.hidden_words_right:.1f}%"
        lines.append(f"{SYSTEMS[name]:<26}{system.scores.bleu:>7.1f}{system.scores.chrf:>7.1f}{rebuilt:>23}")
    lines += [
        f"BLEU {right.scores.signature}",
        "",
        "Every system translates from text alone. For the last column each colour and noun is hidden, so that only",
        "an object's ResNet-50 vector can tell it; guessing gets about 22%.",
    ]
    for number in range(_EXAMPLES):
        words = result.sources[number].split()
        degraded = ["___" if position in result.hidden[number] else word for position, word in enumerate(words)]
        lines += [
            "",
            f"  source            {result.sources[number]}",
            f"  translation       {right.translations[number]}",
            f"  hidden            {' '.join(degraded)}",
            f"  right objects     {right.rebuilt and right.rebuilt[number]}",
            f"  random objects    {random.rebuilt and random.rebuilt[number]}",
        ]
    lines += [
        "",
        f"The corpus, checkpoints and logs are in {result.folder}.",
        "To run Multi30K, get github.com/multi30k/dataset, Flickr30K Entities and the Flickr30K images. Then, in a",
        "checkout of fairseq-emmt:",
        "  examples/multi30k_gold.sh MULTI30K_DIR ENTITIES_DIR IMAGES_DIR work",
    ]
    return "\n".join(lines)
