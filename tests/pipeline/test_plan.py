"""What a change reruns, what is refused before the slow stages, and what is chosen. Nothing here trains."""

import importlib
import json
import logging
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import ctranslate2
import psutil
import pytest
import torch

from fairseq_emmt.errors import InputError
from fairseq_emmt.pipeline import fit, objects, sizing
from fairseq_emmt.pipeline.plan import make_plan
from fairseq_emmt.pipeline.request import Request
from fairseq_emmt.pipeline.run import Work
from fairseq_emmt.pipeline.train import train
from fairseq_emmt.training.options import Options

from toys import CASES, ROOT

LANGS = ("en", "de")


def edit(path, old, new):
    assert old in (text := path.read_text("utf-8"))
    path.write_text(text.replace(old, new, 1), "utf-8")


def test_a_change_reruns_only_what_depends_on_it_and_is_never_up_to_date(write_table, tmp_path):
    data, valid, photos = tmp_path / "data.csv", write_table(tmp_path / "valid.csv", "test"), tmp_path / "photos"
    data.write_text("en,de,image\nA red ball.,Ein roter Ball.,1.jpg\nA blue box.,Ein blauer Kasten.,2.jpg\n")
    shutil.copytree(CASES / "images", photos, ignore=shutil.ignore_patterns("2.jpg"))
    (tmp_path / "work").mkdir()
    request, state = Request(data, LANGS, images=photos, valid=valid, allow_missing_images=True), {}

    def reruns(**changes):
        nonlocal request
        plan, work = make_plan(request := replace(request, **changes)), Work(tmp_path / "work")
        work.run([plan.read])
        now = {stage.name: work.key(stage) for stage in plan.stages} | {"outdated": request.settings()}
        changed = " ".join(name for name in now if state.get(name) != now[name])
        state.update(now)
        return changed

    reruns()
    shutil.copy(photos / "1.jpg", photos / "unnamed.jpg")
    assert reruns(data=shutil.copy(data, tmp_path / "renamed.csv"), images=photos.rename(tmp_path / "moved")) == ""
    edit(valid, "Ein ", "Der ")
    assert reruns(data=data) == "export score outdated"  # those pairs decide on int8
    assert reruns(int8=True) == "export score outdated"
    edit(valid, "Ein ", "Der ")
    assert reruns() == "score outdated"
    assert reruns(options=Options.parse("--save-interval 3")) == "outdated"
    assert reruns(options=Options.parse("--lr 0.001")) == "fit export score outdated"
    edit(data, "Kasten", "Würfel")
    assert reruns() == "fit export score outdated"
    for name in ("2.jpg", "1.jpg"):  # added, then changed
        shutil.copy(CASES / "images/3.jpg", request.images / name)
        assert reruns() == "objects fit export score outdated"


def test_valid_is_not_taken_for_untranslated_in_this_release_s_record_or_the_last_one_s(write_table, tmp_path):
    data, other = write_table(tmp_path / "data.csv"), write_table(tmp_path / "other.csv", "valid")
    model = shutil.copytree(ROOT / "tests/stored/version1/export/model", tmp_path / "model")
    meta = json.loads((model / "export.json").read_text("utf-8"))

    def record(role, held_out, keys=None):
        settings = {k: v for k, v in Request(data, LANGS, **{role: other}).settings().items() if k in (keys or [k])}
        outcome = {"pairs": 1, "held_out": held_out, "before": None, "after": {}, "kept": "after", "examples": []}
        (model / "export.json").write_text(json.dumps(meta | {"training": {"settings": settings, **outcome}}))

    for keys in (None, "holdout columns drop_bad_pairs languages pretrained images options data".split()):
        for made, held_out, asked in (("untranslated", 16, "valid"), ("valid", 12, "untranslated")):
            record(made, held_out, keys)
            with pytest.raises(InputError, match="other settings"):
                train(data, *LANGS, model, **{asked: other})
        assert train(data, *LANGS, model, valid=other).held_out == 12


def without_korean_tokeniser(monkeypatch):
    monkeypatch.setattr(importlib.import_module("sacrebleu.tokenizers.tokenizer_ko_mecab"), "MeCab", None)


def with_little_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1.5e9))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=0))


def with_a_full_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e7))


@pytest.mark.parametrize(
    ("machine", "given", "expected"),
    [
        (None, {"output": "mine"}, "is not an export"),
        (None, {"options": "--encoder-attention-heads 7"}, "do not describe a model.*divisible"),
        (None, {"pretrained": "mine/captions.csv"}, "is a file; if it is a checkpoint"),
        (None, {"options": "--max-epoch ten"}, "invalid int value"),
        (without_korean_tokeniser, {"target_lang": "ko", "columns": ["ko=de"]}, r"sacrebleu\[ko\]"),
        (with_little_memory, {"options": "--encoder-embed-dim 2048"}, r"at least [2-9]\.\d GB of memory, and 1.5 GB"),
        (with_a_full_disk, {}, "need about 0.0[2-9] GB .* give -o a folder on another disk"),
    ],
)
def test_what_cannot_work_is_refused_first_and_leaves_nothing(
    write_table, tmp_path, monkeypatch, machine, given, expected
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    write_table(tmp_path / "mine/captions.csv", count=12)
    if machine:
        machine(monkeypatch)
    with pytest.raises(InputError, match=expected):
        train("mine/captions.csv", "en", **{"target_lang": "de", "output": "model", **given})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["captions.csv", "mine"]


def test_the_estimate_follows_the_trainer_s_own_pace_and_includes_scoring(write_table, tmp_path, monkeypatch, caplog):
    """On a clock of the test's own, a trainer takes a minute to start and two seconds for each of 90 updates."""
    clock = SimpleNamespace(now=0)

    def follow(arguments, log):
        clock.now += 60
        yield "| fairseq_emmt.core.task | an epoch has 22500 target tokens"
        for update in range(90):
            clock.now += 2 if update else 0
            yield f"| train_inner | {json.dumps({'wpb': '250'})}"

    monkeypatch.setattr(fit.launch, "follow", follow)
    monkeypatch.setattr(fit, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(fit, "_SHORT_RUN", 0)
    monkeypatch.setattr("fairseq_emmt.pipeline.score.cpu_flops", lambda: 1e7)
    plan = make_plan(Request(write_table(tmp_path / "data.csv"), LANGS, options=Options.parse("--max-epoch 10")))
    (work := Work(tmp_path)).run([plan.read])
    with caplog.at_level(logging.INFO, "fairseq_emmt"):
        work.check(plan.stages)
    scoring = round(plan.scores["after"].seconds(work) / 60)
    assert scoring > 1 and clock.now < 100
    assert caplog.messages[-1] == f"this will take about {31 + scoring} min: 31 min to train, {scoring} min to score"


def test_scoring_takes_the_cores_that_training_has_and_gives_the_same_scores(write_table, tmp_path, monkeypatch):
    start, used, results = str(ROOT / "tests/stored/version1/export/model"), [], []
    plan, stock = make_plan(Request(write_table(tmp_path / "data.csv"), LANGS, start)), ctranslate2.Translator
    (work := Work(tmp_path)).run([plan.read, plan.scores["before"].model])
    monkeypatch.setattr(ctranslate2, "Translator", lambda *a, **k: used.append(stock(*a, **k)) or used[-1])
    for cores in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda cores=cores: cores)
        results.append(plan.scores["before"].make(tmp_path, work) | {"speed": None})
    assert [one.num_translators for one in used] == [1, 3] and results[0] == results[1]


def test_networks_use_a_gpu_only_from_a_process_that_ends_before_training(monkeypatch):
    monkeypatch.setattr(objects, "best_device", lambda: SimpleNamespace(type="cuda"))
    assert not psutil.pid_exists(objects.apart_on_gpu(os.getpid))


@pytest.mark.parametrize("pairs", [500, 2000, 29_000, 500_000])
def test_every_size_gets_enough_updates(pairs):
    options = sizing.from_nothing(sizing.Amount(pairs, 15 * pairs), Options())
    assert 800 < options.number("--max-epoch") * 15 * pairs / options.number("--max-tokens") < 20_000
    assert 1000 < int(sizing.subwords(pairs).partition(":")[2]) <= min(16_000, 3 * pairs)


@pytest.mark.parametrize(
    ("own", "from_nothing", "from_public"),
    [
        ("", 900, 125),
        ("--max-epoch 1", 30, 62),
        ("--max-epoch 100", 3000, 6250),
        ("--max-update 70", 70, 70),
        ("--update-freq 2 --max-tokens 3000", 150, 62),
    ],
)
def test_warm_up_is_a_share_of_the_run_that_the_user_asks_for(own, from_nothing, from_public):
    amount, own = sizing.Amount(2000, 30_000), Options.parse(own)
    assert sizing.from_nothing(amount, own).number("--warmup-updates") == from_nothing // 7
    assert sizing.from_public("t5", amount, own).number("--warmup-updates") == min(500, from_public // 12)


def test_no_batch_is_smaller_than_the_longest_pair():
    amount = sizing.Amount(500, 20_000, 300)
    assert sizing.from_nothing(amount._replace(tokens=1000), Options()).number("--max-tokens") == 300
    smaller = sizing.smaller_batches(sizing.from_nothing(amount, Options()), amount)
    assert (smaller.number("--max-tokens"), smaller.number("--update-freq")) == (500, 2)
    assert sizing.smaller_batches(smaller, amount) is None
