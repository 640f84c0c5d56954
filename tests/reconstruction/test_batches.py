"""What the two tasks' batches hold."""

import shutil
from collections import Counter

import pytest
import sentencepiece
import torch

from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet

from commands import run
from toys import both_backbones, describe, lines


def epoch(trainer, number=1):
    return list(trainer.get_train_iterator(number).next_epoch_itr())


def rebuilding(batches):
    return [batch for batch in batches if "slots" in batch["net_input"]]


def by_caption(batches, key):
    """Each rebuilt caption's row of `key`, without padding; objects are looked up token by token."""
    rows = {}
    for batch in rebuilding(batches):
        inputs = batch["net_input"]
        for row, number in enumerate(batch["id"].tolist()):
            real = inputs["src_tokens"][row] != 1
            if key == "objects":
                rows[number] = [inputs[key][s].tolist() if s >= 0 else None for s in inputs["slots"][row][real]]
            else:
                rows[number] = inputs[key][row][real].tolist()
    return rows


@both_backbones
@pytest.mark.parametrize("replacement", ["word", "phrase"])
@pytest.mark.parametrize("left", [True, False], ids=["left padding", "right padding"])
def test_replaced_positions_hold_the_right_object(build, toy, backbone, replacement, left):
    """Checks what the encoder's first layer receives, against an independent splitting of each word."""
    padding = "" if left else "--left-pad-source"  # fairseq's flag clears its default
    trainer = build(backbone, f"--batch-size 64 {padding}", replacement=replacement)
    model, dictionary = trainer.model.eval(), trainer.task.source_dictionary
    pieces = sentencepiece.SentencePieceProcessor(str(toy / "bin/spm.model"))
    captions, sentences = list(EntitySet.open(Corpus.open(toy)).read("train")), lines(toy / "text/train.en")
    seen = []
    first = model.encoder.lstm if backbone == "lstm" else model.encoder.layers[0]
    first.register_forward_pre_hook(lambda module, args: seen.append(args[0]))
    split_words = 0
    for batch in rebuilding(epoch(trainer)):
        tokens = batch["net_input"]["src_tokens"]
        assert (tokens[:, 0 if left else -1] == dictionary.pad()).any()
        model(**batch["net_input"])
        if backbone == "lstm":
            received = torch.nn.utils.rnn.unpack_sequence(seen.pop())
        else:
            words = (seen.pop().transpose(0, 1) - model.encoder.embed_positions(tokens)) / model.encoder.embed_scale
            received = [row[real] for row, real in zip(words, tokens != dictionary.pad(), strict=True)]
        for number, vectors in zip(batch["id"].tolist(), received, strict=True):
            phrases = captions[number].phrases
            hidden = {word: p for p in phrases for word in (p.words if replacement == "word" else range(*p.span))}
            expected = []
            for position, word in enumerate(sentences[number].split()):
                ids = [dictionary.index(piece) for piece in pieces.encode(word, out_type=str)]
                if position in hidden:
                    split_words += len(ids) > 1
                    vector = torch.tensor(describe(hidden[position])) * model.filler.scale
                    expected += [model.filler.projection.weight @ vector] * len(ids)
                else:
                    expected += model.encoder.embed_tokens.weight[ids]
            expected.append(model.encoder.embed_tokens.weight[dictionary.eos()])
            torch.testing.assert_close(vectors, torch.stack(expected))
    assert split_words > 0


@pytest.mark.parametrize(("ratio", "count"), [(None, 8), (0.25, 30), (0.9, 1)])
def test_an_epoch_translates_every_pair_once_whatever_the_ratio(build, ratio, count):
    batches = epoch(build(translation_ratio=ratio))
    translated = [n for batch in batches if "slots" not in batch["net_input"] for n in batch["id"].tolist()]
    assert sorted(translated) == list(range(160))
    assert len(rebuilding(batches)) == count


def test_captions_with_an_object_take_turns_and_no_other_is_rebuilt(build, toy):
    trainer = build(translation_ratio=0.7)  # four of the eight batches an epoch
    counts = Counter(n for e in (1, 2) for batch in rebuilding(epoch(trainer, e)) for n in batch["id"].tolist())
    assert counts == {n: 1 for n, image in enumerate(Corpus.open(toy).images("train")) if image}


def test_batches_depend_on_seed_and_epoch_alone(build):
    def order(options, number):
        batches = epoch(trainer := build(extra=f"--filler rw {options}"), number)
        trainer.get_train_iterator(number + 1)  # which stops any worker
        return [batch["net_input"]["src_tokens"].tolist() for batch in batches]

    assert order("--seed 1", 2) == order("--seed 1 --num-workers 1", 2) != order("--seed 2", 1)


def test_every_filler_hides_the_same_tokens_and_none_leaks_them(build):
    batches = {filler: epoch(build(filler=filler)) for filler in ("vo", "ro", "rw", "mlm")}
    hidden = {f: {n: [s >= 0 for s in row] for n, row in by_caption(b, "slots").items()} for f, b in batches.items()}
    assert hidden["vo"] == hidden["ro"] == hidden["rw"] == hidden["mlm"]
    for filler, found in batches.items():
        ids = torch.cat([b["net_input"]["src_tokens"][b["net_input"]["slots"] >= 0] for b in rebuilding(found)])
        assert (ids.min() > 3 and len(ids.unique()) > 80) if filler == "rw" else (ids == 3).all()


def test_random_objects_are_drawn_once_and_random_words_each_epoch(build):
    right, trainer = by_caption(epoch(build()), "objects"), build(filler="ro")
    random = by_caption(epoch(trainer), "objects")
    assert random == by_caption(epoch(trainer, 2), "objects")
    assert sum(random[number] == right[number] for number in right) < 5
    assert all(len({tuple(vector) for vector in row if vector}) <= 2 for row in random.values())
    trainer = build(extra="--filler rw --num-workers 1")
    first, second = (by_caption(epoch(trainer, number), "src_tokens") for number in (1, 2))
    assert all(first[number] != second[number] for number in first)


@pytest.mark.parametrize(("scheme", "lang"), [("SR", "en"), ("SS", "en"), ("T", "de")])
def test_the_scheme_decides_which_sentence_is_rebuilt(build, toy, scheme, lang):
    trainer = build(scheme=scheme)
    batch = rebuilding(epoch(trainer))[0]
    found = [trainer.task.tgt_dict.string(row[row != 1], "sentencepiece") for row in batch["target"]]
    assert found == [lines(toy / f"text/train.{lang}")[number] for number in batch["id"]]


def test_a_truncated_source_keeps_its_end_symbol(build):
    rows = by_caption(epoch(build(extra="--truncate-source --max-source-positions 4")), "src_tokens")
    assert {(len(row), row[-1]) for row in rows.values()} == {(4, 2)}


def test_entities_and_features_survive_a_change_of_subwords(build, toy_copy, scenes):
    data = f"--train {scenes}/train --valid {scenes}/valid --test {scenes}/test"
    run(f"emmt prepare {toy_copy} -s en -t de {data} --lowercase --subwords none --overwrite")
    caption = next(c for c in enumerate(EntitySet.open(Corpus.open(toy_copy)).read("train")) if c[1].phrases)
    row = by_caption(epoch(build(corpus=toy_copy)), "objects")[caption[0]]
    assert {n: v for n, v in enumerate(row) if v} == {w: describe(p) for p in caption[1].phrases for w in p.words}


def test_masks_can_cover_captions_that_have_no_image(build, toy_copy):
    for folder in ("entities", "features"):
        shutil.rmtree(toy_copy / folder)
    run(f"emmt ground {toy_copy} --no-boxes --splits train")
    for filler in ("rw", "mlm"):
        assert len(by_caption(epoch(build(filler=filler, corpus=toy_copy)), "slots")) == 160
