"""Borrowed objects, and training in both directions."""

from collections import Counter
from itertools import groupby

import numpy as np
import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.features import Features

from toys import WORDS


def training_data(build, **options):
    task = build(**options).task
    task.load_dataset("train")
    return task, task.dataset("train")


@pytest.fixture
def fewer_images(monkeypatch):
    """Every other caption loses its vectors and keeps its phrases."""
    stock = Features.__init__

    def load(self, *args):
        stock(self, *args)
        self.rows[::2] = -1

    monkeypatch.setattr(Features, "__init__", load)


def test_a_caption_without_an_image_borrows_objects_of_its_own_nouns(build, toy, fewer_images):
    (task, borrowing), (_, plain) = (training_data(build, borrow_objects=borrow) for borrow in (True, False))
    data, own = borrowing.parts[1], plain.parts[1]
    lent = set()
    for number, caption in enumerate(EntitySet.open(Corpus.open(toy), "gold").read("train")):
        if own.usable[number]:
            assert (data.masks[number] == own.masks[number]).all()
            continue
        rows = [row for row, _ in groupby(data.masks[number]) if row >= 0]
        shapes = [phrase.text.split()[-1] for phrase in caption.phrases if phrase.text.split()[-1] in WORDS]
        # The toy's vectors name a colour and then a shape.
        assert [WORDS[vector.nonzero()[0][-1]] for vector in data.features.take(np.array(rows, int))] == shapes
        lent.update(rows)
    assert len(lent) > 20
    task.load_dataset("valid")
    assert not task.parts[0].degrade("valid", task.dataset("valid")).usable[::2].any()


def test_the_random_control_hides_the_same_words(build, fewer_images):
    right, wrong = (training_data(build, borrow_objects=True, filler=f)[1].parts[1].masks for f in ("vo", "ro"))
    hidden = right.objects >= 0
    assert (hidden == (wrong.objects >= 0)).all() and (right.objects != wrong.objects)[hidden].all()


def test_borrowing_needs_some_objects(build):
    with pytest.raises(InputError, match="--borrow-objects needs object vectors"):
        training_data(build, borrow_objects=True, filler="mlm", mask_all_phrases=True)


def test_both_directions_add_each_pair_reversed_and_nothing_to_rebuild(build):
    def epoch(**options):
        batches = list(build(**options).get_train_iterator(1).next_epoch_itr())
        found = {False: Counter(), True: Counter()}
        for batch in batches:
            for pair in zip(batch["net_input"]["src_tokens"], batch["target"], strict=True):
                found["slots" in batch["net_input"]][tuple(tuple(side[side != 1].tolist()) for side in pair)] += 1
        return found[False], found[True]

    (forward, rebuilt), (both, also_rebuilt) = epoch(), epoch(both_directions=True)
    assert both == forward + Counter({pair[::-1]: count for pair, count in forward.items()})
    assert also_rebuilt == rebuilt
