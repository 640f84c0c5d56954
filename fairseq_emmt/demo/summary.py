"""What the demo prints."""

from fairseq_emmt.demo.pipeline import DESCRIBED, REPORT, RUNS, SYSTEMS, DemoResult
from fairseq_emmt.report.render import render

_EXAMPLES = 3


def summarize(result: DemoResult) -> str:
    right, random = result.systems["vo"], result.systems["ro"]
    lines = [
        "",
        f"Results on {len(result.sources)} unseen scenes. The data is SYNTHETIC: drawn shapes with captions from a",
        "template. The scores show that the pipeline works, and say nothing about real translation.",
        "",
        render(result.folder / RUNS, metrics=["bleu", "chrf"]),
        "",
        "Every system translates from text alone. In reconstruction each colour and noun is hidden, so that only an",
        "object's ResNet-50 vector can tell it; guessing gets about 22% of them.",
        "",
        *(
            f"  {SYSTEMS[name]:<26}{system.hidden_words_right:>6.1f}% of the hidden words rebuilt"
            for name, system in result.systems.items()
            if system.hidden_words_right is not None
        ),
    ]
    for number in range(_EXAMPLES):
        lines += [
            "",
            f"  source            {result.sources[number]}",
            f"  translation       {right.translations[number]}",
            f"  hidden            {result.degraded[number]}",
            f"  right objects     {right.rebuilt and right.rebuilt[number]}",
            f"  random objects    {random.rebuilt and random.rebuilt[number]}",
        ]
    assert result.pivot.after is not None  # the demo gives --valid
    lines += [
        "",
        f"Where there are no translations, images are the bridge. From captions of {DESCRIBED} more pictures, of",
        f"which none translates another, `emmt train` made a translator with {result.pivot.after['bleu']:.1f} BLEU.",
    ]
    for example in result.pivot.examples:
        lines += ["", *(f"  {name:<18}{example[name]}" for name in ("source", "translation"))]
    lines += [
        "",
        f"Open the report, {result.folder / REPORT}, in a browser. The corpus and the runs are beside it.",
        "To run Multi30K, get github.com/multi30k/dataset, Flickr30K Entities and the Flickr30K images. Then, in a",
        "checkout of fairseq-emmt:",
        "  examples/multi30k_gold.sh MULTI30K_DIR ENTITIES_DIR IMAGES_DIR work",
    ]
    return "\n".join(lines)
