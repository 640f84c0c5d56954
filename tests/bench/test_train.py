import json

import numpy as np
import pytest

from fairseq_emmt.bench.synthetic import generate_corpus
from fairseq_emmt.bench.train import bench_train
from fairseq_emmt.errors import InputError

from commands import run
from toys import lines


def test_both_sides_train_on_the_same_batches(toy):
    small = "--encoder-layers 1 --decoder-layers 1 --batch-size 8"
    command = f"emmt bench train {toy} --rows transformer --device cpu --warm-up 5 --updates 20 --json"
    (row,) = json.loads(run(command, f"--options={small}").out)
    stock, ours = row["stock"], row["ours"]
    assert row["name"] == "transformer" and stock["tokens"] == ours["tokens"] > 20 * 8
    assert stock["step"].startswith("stock") and ours["step"].startswith("tuned")
    assert row["ratio"] == pytest.approx(ours["tokens_per_second"] / stock["tokens_per_second"], abs=0.01)


@pytest.mark.parametrize(
    ("options", "cause"), [({"rows": ["rnn"]}, "no row 'rnn'"), ({"updates": 7}, "multiples of 5")]
)
def test_a_bad_request_is_refused_before_anything_runs(options, cause):
    with pytest.raises(InputError, match=cause):
        bench_train(**options)


def test_generated_data_has_multi30k_s_lengths(tmp_path):
    corpus = generate_corpus(tmp_path, pairs=1000, vocabulary=400, width=4)
    for lang, mean, deviation in (("en", 13.9, 4.6), ("de", 14.1, 5.1)):
        lengths = [len(sentence.split()) for sentence in corpus.sentences("train", lang)]
        assert (np.mean(lengths), np.std(lengths)) == pytest.approx((mean, deviation), abs=0.5)
    assert len(lines(corpus.root / "bin/dict.en.txt")) + 4 == pytest.approx(400, abs=12)
