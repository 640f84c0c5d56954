"""What each system of the paraphrase task trains on, and the multi-source model."""

from collections import Counter

import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator

from fairseq_emmt import Translator
from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.paraphrases import OPERATIONS, Paraphrase, ParaphraseSet

from commands import run
from fake_gpu import check_task
from toys import lines, train_command

TASK = "--task multi_source_paraphrase"
MULTI = f"{TASK} --arch multi_source_lstm --dropout 0"


def batches(trainer, split="train"):
    task = trainer.task
    task.load_dataset(split)
    return list(task.get_batch_iterator(task.dataset(split), max_sentences=16).next_epoch_itr())


def text(trainer, tokens):
    words = trainer.task.source_dictionary
    return words.string(tokens[tokens != words.pad()], "sentencepiece")


def pairs(trainer, split="train"):
    found = [b for b in batches(trainer, split) if "slots" not in b["net_input"]]
    rows = [row for b in found for row in zip(b["net_input"]["src_tokens"], b["target"], strict=True)]
    return Counter((text(trainer, source), text(trainer, target)) for source, target in rows)


@pytest.fixture(scope="module")
def entries(paraphrased):
    return ParaphraseSet.open(Corpus.open(paraphrased)).read("train")


@pytest.mark.parametrize(
    ("options", "operations"),
    [
        ({"system": "original"}, []),
        ({"system": "Reordering"}, ["reordering"]),
        ({"system": "combine_all"}, OPERATIONS),
        ({"system": "deletion", "reconstruct": True}, ["deletion"]),
    ],
)
def test_a_translator_trains_on_its_paraphrases_and_validates_on_originals(
    build, paraphrased, entries, options, operations
):
    trainer = build("lstm", TASK, paraphrased, **options)
    sides = [[entry.original for entry in entries], *([entry.text(op) for entry in entries] for op in operations)]
    german = lines(paraphrased / "text/train.de")
    assert pairs(trainer) == Counter(pair for side in sides for pair in zip(side, german, strict=True))
    valid = (lines(paraphrased / f"text/valid.{lang}") for lang in ("en", "de"))
    assert pairs(trainer, "valid") == Counter(zip(*valid, strict=True))
    rebuilt = sum(len(batch["id"]) for batch in batches(trainer) if "slots" in batch["net_input"])
    assert rebuilt == (120 if "reconstruct" in options else 0)


def test_a_paraphraser_never_sees_a_model_s_output_and_holds_some_lines_out(build, paraphrased, entries):
    trainer = build("lstm", TASK, paraphrased, paraphraser="insertion")
    train, valid = pairs(trainer), pairs(trainer, "valid")
    written = [entry for line, entry in enumerate(entries) if line % 4 < 2]
    assert train + valid == Counter((entry.original, entry.text("insertion")) for entry in written)
    assert valid.total() == 4


def test_a_paraphraser_validates_on_the_validation_split_s_paraphrases(build, toy_copy, entries):
    found = ParaphraseSet.open_or_empty(Corpus.open(toy_copy), "own")
    valid = found.read_or_blank("valid")
    valid[3] = valid[3].updated({"insertion": Paraphrase("a red box .", "person")})
    found.write({"train": entries, "valid": valid})
    trainer = build("lstm", TASK, toy_copy, paraphraser="insertion")
    assert pairs(trainer).total() == 80 and list(pairs(trainer, "valid")) == [(valid[3].original, "a red box .")]
    with pytest.raises(InputError, match="no paraphrase by deletion"):
        batches(build("lstm", TASK, toy_copy, system="deletion", train_subset="valid", valid_subset="test"), "valid")


def test_a_paraphraser_s_checkpoint_writes_the_source_language_and_names_its_paraphrases(paraphrased, tmp_path):
    options = f"{TASK} --paraphraser insertion --dropout 0 --max-epoch 8 --save-interval 8 --validate-interval 8"
    run(train_command(paraphrased, options=options), cwd=tmp_path)
    outputs = Translator.load(tmp_path).translate(["A red ball is above a box.", "A star is left of a blue box."])
    assert all(output.startswith("a big a ") for output in outputs)
    record = load_checkpoint(tmp_path / "checkpoints/checkpoint_last.pt")["cfg"]["model"].emmt
    assert record["paraphrases"] == "toy (160 by a person, 160 by a rule, 160 by a model, 160 missing)"


def test_multi_source_rows_are_quintuplets_and_copies(build, paraphrased, entries):
    trainer = build("lstm", MULTI, paraphrased)
    found = Counter(
        (*(text(trainer, source) for source in sources), text(trainer, target))
        for batch in batches(trainer)
        for sources, target in zip(batch["net_input"]["src_tokens"], batch["target"], strict=True)
    )
    rows = list(zip(entries, lines(paraphrased / "text/train.de"), strict=True))
    quintuplets = [(entry.original, *map(entry.text, OPERATIONS), german) for entry, german in rows]
    assert found == Counter(quintuplets + [(*[entry.original] * 5, german) for entry, german in rows])


def test_each_source_matters_and_padding_does_not(build, paraphrased):
    trainer = build("lstm", MULTI, paraphrased)
    model, pad = trainer.get_model().eval(), trainer.task.source_dictionary.pad()
    inputs = max((batch["net_input"] for batch in batches(trainer)), key=lambda x: x["src_lengths"].float().std())
    logits = model(**inputs)[0]
    padded = torch.nn.functional.pad(inputs["src_tokens"], (3, 0), value=pad)
    torch.testing.assert_close(model(**{**inputs, "src_tokens": padded})[0], logits)
    for source in range(5):
        changed = inputs["src_tokens"].clone()
        changed[0, source, -2] += 1
        moved = (model(**{**inputs, "src_tokens": changed})[0] - logits).abs().amax((1, 2))
        assert moved[0] > 1e-6 > moved[1:].max()

    trainer.task.train_step(batches(trainer)[0], model, trainer.get_criterion(), trainer.optimizer, 0)
    assert all(weight.grad.any() for weight in model.parameters())
    assert len({id(encoder.embed_tokens) for encoder in model.encoder.encoders}) == 1


def test_multi_source_beam_scores_equal_teacher_forced_ones(build, paraphrased):
    trainer = build("lstm", MULTI, paraphrased)
    model, (batch,) = trainer.get_model(), batches(trainer, "valid")
    for weight in model.parameters():
        weight.data *= 5  # so that the source and the history matter
    found = SequenceGenerator([model], model.decoder.dictionary, beam_size=3, max_len_b=6).generate([model], batch)
    for row, (best, *_) in enumerate(found):
        source, length = (batch["net_input"][key][row].unsqueeze(0) for key in ("src_tokens", "src_lengths"))
        log_p = model(source, length, best["tokens"].roll(1)[None])[0][0].log_softmax(-1)
        torch.testing.assert_close(log_p.gather(1, best["tokens"][:, None])[:, 0], best["positional_scores"])


@pytest.mark.parametrize(
    ("extra", "options", "expected"),
    [
        (TASK, {}, "give --system with one of: original, deletion"),
        (TASK, {"system": "deleton"}, "must be one of"),
        (TASK, {"system": "original", "paraphraser": "deletion"}, "either --system"),
        (TASK, {"system": "gate"}, "--arch moe_ensemble"),
        (MULTI, {"system": "deletion"}, "--arch multi_source_lstm go only with each other"),
        (MULTI, {"reconstruct": True}, "one encoder"),
        (TASK, {"system": "deletion", "scheme": "SS"}, "--scheme needs --reconstruct"),
        (TASK, {"system": "deletion", "paraphrases": "other"}, "--paraphrases one of: toy"),
    ],
)
def test_bad_options_are_refused(build, paraphrased, extra, options, expected):
    with pytest.raises(InputError, match=expected):
        build("lstm", extra, paraphrased, **options)


def test_five_sources_train_on_a_fake_gpu(build, paraphrased):
    trainer = build("lstm", MULTI, paraphrased)
    assert check_task(trainer.task, trainer.model, trainer.criterion)
