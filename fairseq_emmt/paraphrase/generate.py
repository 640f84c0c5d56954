"""`emmt paraphrase generate`: train the four paraphrasers, score them, and let them write what is missing."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from fairseq_emmt.core.bleu import bleu_metric, corpus_bleu_tokenizer
from fairseq_emmt.core.device import best_device
from fairseq_emmt.core.quiet import quiet_fairseq
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.meteor import MeteorProgram
from fairseq_emmt.experiment.recipes import recipe as find_recipe
from fairseq_emmt.formats.collection import with_answers
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import hash_file, hash_value
from fairseq_emmt.formats.paraphrases import OPERATIONS, Entry, Paraphrase, ParaphraseSet
from fairseq_emmt.formats.steps import up_to_date
from fairseq_emmt.formats.text import squeeze
from fairseq_emmt.paraphrase.checks import FAULTS, Checker, Sieve
from fairseq_emmt.paraphrase.paraphrasers import OWN_OPTIONS, TEACHERS, Paraphraser
from fairseq_emmt.paraphrase.words import Words
from fairseq_emmt.training.options import Options
from fairseq_emmt.translate.search import Search
from fairseq_emmt.translate.translator import Translator

logger = logging.getLogger(__name__)

PUBLISHED = {
    "deletion": {"bleu": 53.0, "meteor": 42.2},
    "insertion": {"bleu": 56.1, "meteor": 40.5},
    "reordering": {"bleu": 47.2, "meteor": 42.0},
    "substitution": {"bleu": 59.6, "meteor": 44.8},
}
"""Table 4 of Effendi et al. (2020), against people's paraphrases."""

MIN_SHARE_OF_COPYING = 0.5
"""A paraphraser is refused if its validation BLEU is below this share of what copying the input scores."""

_SIEVE_VERSION = 1  # raise it when the checks change, so that an old result is no longer up to date
_HALVINGS = "--max-halvings 7"
_CHUNK = 2000


def generate(
    corpus: Path | str,
    *,
    splits: Sequence[str] = ("train",),
    name: str | None = None,
    recipe: str = "paraphrase",
    train: str = "",
    test: str | None = None,
    beam: int = 5,
    jobs: int = 1,
    meteor: Path | str | None = None,
    subword_model: Path | str | None = None,
    overwrite: bool = False,
) -> tuple[ParaphraseSet, dict[str, Any]]:
    """Fill `splits` of the set in place, and return it with the scores. A person's or a rule's work is kept.

    `train` holds fairseq-train options that are laid over the recipe's. `test` is the split to score on.
    A paraphraser whose scores say `refused` writes nothing.
    """
    data = Corpus.open(corpus)
    data.check_splits([*splits, *filter(None, [test])])
    Search(beam)  # refuses a bad value now, and not after training
    if jobs < 1:
        raise InputError("--jobs must be 1 or more")
    _check_subwords(data, subword_model)
    best_device()  # before the trainers start, which then see a GPU only if it works
    options, words = _options(recipe, train), Words(data)
    scorer = None if meteor is None else MeteorProgram(meteor, data.source_lang, raw=not words.tokenized)
    found = ParaphraseSet.open(data, name, "--name")
    # Training reads `valid` if the set has it, so a stale one is refused now.
    used = ["train", *filter(None, [test]), *(s for s in found.splits if s == "valid" or not found.problem(s))]
    found = found.write({split: with_answers(found, split, found.read(split)) for split in used})
    checker, taught = Checker(words), found.read("train")
    sieves = {
        op: Sieve(checker, op, [(e.original, e.text(op)) for e in _lessons(taught, op)]) for op in _learnable(found)
    }
    # Now, so that what a model once wrote is checked in every split, and even if training fails.
    found = found.write({split: [_sifted(entry, sieves) for entry in found.read(split)] for split in used})
    paraphrasers = [Paraphraser(found, operation, options) for operation in sieves]
    tests = {p.operation: _test_split(found, p.operation, test) for p in paraphrasers}
    entries = {split: [entry.only(TEACHERS) for entry in found.read_or_blank(split)] for split in splits}

    untrained = [paraphraser for paraphraser in paraphrasers if not paraphraser.is_trained(overwrite)]
    threads = max((os.cpu_count() or 1) // jobs, 1) if jobs > 1 else None
    pool = ThreadPoolExecutor(jobs)
    try:
        list(pool.map(lambda paraphraser: paraphraser.train(threads), untrained))
    finally:
        pool.shutdown(cancel_futures=True)

    lessons = {s: [entry.only(TEACHERS).to_json() for entry in found.read_or_blank(s)] for s in {*used, *splits}}
    models = [hash_file(paraphraser.path("pt")) for paraphraser in paraphrasers]
    key = hash_value([models, lessons, splits, tests, beam, scorer and scorer.signature, _SIEVE_VERSION])
    notes = [{"settings": {}, **found.notes(split).get("generate", {})} for split in splits]
    if all(up_to_date(found.folder, note.copy, {}, key) for note in notes):
        logger.info(f"{found.folder} is up to date")
        return found, notes[0]["scores"]

    scores = {}
    for paraphraser in paraphrasers:
        with quiet_fairseq():
            writer = _Writer(paraphraser, sieves[paraphraser.operation], beam, subword_model)
            row = scores[paraphraser.operation] = writer.score(tests[paraphraser.operation], scorer)
            if not row["refused"]:
                entries = {split: writer.fill(entries[split]) for split in splits}
            row["outputs"] = {fate: writer.fates[fate] for fate in ("kept", *FAULTS)}
    note = {"generate": {"inputs": key, "scores": scores}}
    return found.write(entries, {split: found.notes(split) | note for split in splits}), scores


def refuse_poor_paraphrasers(found: ParaphraseSet, scores: dict[str, Any]) -> None:
    poor = [
        f"the {operation} paraphraser scores {row['validation']['bleu']:.1f} validation BLEU, where copying scores "
        f"{row['validation']['copy_bleu']:.1f}, after learning from {_taught(found, 'train', operation):,} pairs"
        for operation, row in scores.items()
        if row["refused"]
    ]
    if poor:
        raise InputError(
            f"{'; '.join(poor)}. Nothing that it writes is kept, and the set can be used as it is. Add paraphrases "
            f"with `emmt paraphrase collect` or `import` and --name {found.name}, and generate again. Or, if its log "
            f"in {found.folder / 'paraphrasers'} ends with the validation loss still falling, train for longer: "
            "give --overwrite, and a higher --max-epoch in --train"
        )


def _options(recipe: str, train: str) -> Options:
    base, extra = find_recipe(recipe).train, Options.parse(train)
    for option in extra.only(*OWN_OPTIONS).names:
        raise InputError(f"--train: {option} is set by this command")
    paper = Options.parse(_HALVINGS if (base | extra).get("--lr-scheduler") == "halving" else "")
    if not paper.items:
        base = base.without("--grace-epochs", "--max-halvings")
    return (base | paper | extra).without(*OWN_OPTIONS)


def _check_subwords(corpus: Corpus, subword_model: Path | str | None) -> None:
    if subword_model is not None and not Path(subword_model).is_file():
        raise InputError(f"--subword-model {subword_model} does not exist")
    if Tokenizer.of(corpus, corpus.source_lang, subword_model).lacks_model:
        raise InputError(f"{corpus.root} was made from binaries, so give the --subword-model that made them")


def _lessons(entries: Sequence[Entry], operation: str) -> list[Entry]:
    return [entry for entry in entries if operation in entry.only(TEACHERS).paraphrases]


def _sifted(entry: Entry, sieves: dict[str, Sieve]) -> Entry:
    written = entry.only(["model"]).paraphrases
    fit = {op: new for op, new in written.items() if not (op in sieves and sieves[op].fault(entry.original, new.text))}
    return entry.only(TEACHERS).updated(fit)


def _taught(found: ParaphraseSet, split: str, operation: str) -> int:
    usable = not found.problem(split)
    return sum(found.counts(split)[operation][author] for author in TEACHERS) if usable else 0


def _learnable(found: ParaphraseSet) -> list[str]:
    operations = [operation for operation in OPERATIONS if _taught(found, "train", operation) > 1]
    if not operations:
        raise InputError(f"{found.path('train')} has too few paraphrases by a person or a rule to learn from")
    if lacking := [operation for operation in OPERATIONS if operation not in operations]:
        logger.warning(f"{' and '.join(lacking)}: left out, since {found.path('train')} has nothing to learn from")
    return operations


def _test_split(found: ParaphraseSet, operation: str, test: str | None) -> str:
    """The best that has paraphrases: a test set, then `valid`, then what training held out of `train`."""
    if test is not None and (test == "train" or not _taught(found, test, operation)):
        raise InputError(f"--test {test}: name a split other than train in which a person or a rule wrote {operation}s")
    ranked = sorted(found.corpus.splits, key=lambda split: (split == "train", split == "valid"))
    return test or next(split for split in ranked if _taught(found, split, operation))


class _Writer:
    def __init__(self, paraphraser: Paraphraser, sieve: Sieve, beam: int, subword_model: Path | str | None) -> None:
        self._found, self._operation, self._path = paraphraser.found, paraphraser.operation, paraphraser.path("pt")
        settings: dict[str, Any] = {"beam": beam, "device": best_device().type, "subword_model": subword_model}
        self._model = Translator.load(self._path, corpus=self._found.corpus.root, pretokenized=True, **settings)
        self._sieve, self.fates = sieve, Counter[str]()

    def _rewrite(self, entries: Sequence[Entry]) -> list[str]:
        outputs = []
        for start in tqdm(range(0, len(entries), _CHUNK), self._operation, unit="chunk", delay=2):
            outputs += self._model.translate([entry.original for entry in entries[start : start + _CHUNK]])
        return list(map(squeeze, outputs))

    def fill(self, entries: Sequence[Entry]) -> list[Entry]:
        """An output with a fault stays missing, and is counted in `fates`."""
        filled = list(entries)
        lines = [line for line, entry in enumerate(entries) if self._operation not in entry.paraphrases]
        for line, text in zip(lines, self._rewrite([entries[line] for line in lines]), strict=True):
            fault = self._sieve.fault(entries[line].original, text)
            self.fates[fault or "kept"] += 1
            if fault is None:
                filled[line] = entries[line].updated({self._operation: Paraphrase(text, "model")})
        return filled

    def score(self, split: str, meteor: MeteorProgram | None) -> dict[str, Any]:
        """The scores on `split`. Whether the paraphraser is refused is decided on validation data alone."""
        scores = self._scores(split, meteor)
        tuning = "valid" if _taught(self._found, "valid", self._operation) else "train"
        checked = scores if split == tuning else self._scores(tuning, None)
        return scores | {
            "validation": {key: checked[key] for key in ("bleu", "copy_bleu")},
            "refused": checked["bleu"] < MIN_SHARE_OF_COPYING * checked["copy_bleu"],
        }

    def _scores(self, split: str, meteor: MeteorProgram | None) -> dict[str, Any]:
        entries = self._found.read(split)
        entries = _lessons([entries[n] for n in self._held_out()] if split == "train" else entries, self._operation)
        references = [entry.text(self._operation) for entry in entries]
        outputs = {"": self._rewrite(entries), "copy_": [entry.original for entry in entries]}
        corpus = self._found.corpus
        bleu = bleu_metric(corpus_bleu_tokenizer(corpus, corpus.source_lang))
        scores: dict[str, Any] = {
            f"{kind}bleu": bleu.corpus_score(texts, [references]).score for kind, texts in outputs.items()
        }
        scores |= {f"{kind}meteor": meteor.score(texts, references)[0] for kind, texts in outputs.items() if meteor}
        return scores | {
            "split": split,
            "pairs": len(entries),
            "references_by": sorted({entry.paraphrases[self._operation].by for entry in entries}),
            "unchanged": 100 * sum(new == old for new, old in zip(*outputs.values(), strict=True)) / len(entries),
            "signature": str(bleu.get_signature()),
            "published": PUBLISHED[self._operation],
        }

    def _held_out(self) -> list[int]:
        """With no paraphrases of `valid`, the task validates on these lines and does not train on them."""
        from fairseq import checkpoint_utils, tasks

        settings = checkpoint_utils.load_checkpoint_to_cpu(str(self._path))["cfg"]["task"]
        settings["data"] = str(self._found.corpus.root / "bin")
        task = tasks.setup_task(settings)
        task.load_dataset("valid")
        return task.dataset("valid").lines.tolist()


def score_table(scores: dict[str, Any]) -> str:
    metrics = ["bleu", "meteor"] if any("meteor" in row for row in scores.values()) else ["bleu"]
    header = ["operation", *(title for metric in metrics for title in (metric.upper(), "copying", "published"))]
    places = {"train": "held out of train, and used for tuning", "valid": "valid, also used for tuning"}
    rows = [
        [
            operation,
            *(value for metric in metrics for value in (row[metric], row[f"copy_{metric}"], row["published"][metric])),
            f"{row['unchanged']:.0f}%",
            f"{row['pairs']:,} by a {' or a '.join(row['references_by'])}: {places.get(row['split'], row['split'])}",
        ]
        for operation, row in scores.items()
    ]
    table = tabulate(rows, [*header, "unchanged", "references"], floatfmt=".1f")
    signature = next(iter(scores.values()))["signature"]
    fates = [[op + " (refused)" * row["refused"], *row["outputs"].values()] for op, row in scores.items()]
    return (
        f"{table}\nBLEU: {signature}\nPublished: Effendi et al. (2020), Table 4, against people's paraphrases\n\n"
        + tabulate(fates, ["outputs", "kept", *FAULTS], intfmt=",")
    )
