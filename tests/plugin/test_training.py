"""Training and decoding through fairseq's own commands."""

import json
import re
import shutil

import pytest
import torch
from fairseq.models import ARCH_MODEL_REGISTRY

from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.errors import InputError

from commands import refused, run
from toys import OPTIONS, add_telling_features, both_backbones, generate_command, lines, train_command

LEARN = "--dropout 0 --lr-scheduler linear_epochs --warmup-updates 20 --no-epoch-checkpoints"


def share_right(decoded, path):
    references = lines(path)
    return sum(text == references[number] for number, text in decoded.items()) / len(decoded)


def share_starting(decoded, start):
    return sum(text.startswith(start) for text in decoded.values()) / len(decoded)


@both_backbones
def test_an_ss_model_answers_in_german_and_rebuilds_in_english(toy, tmp_path, backbone):
    options = f"--scheme SS {LEARN} --max-epoch 10 --save-interval 10 --validate-interval 10"
    run(train_command(toy, backbone, options), cwd=tmp_path)
    checkpoint = tmp_path / "checkpoints/checkpoint_last.pt"

    # Stock files alone: no manifest, entities, features or images.
    bare = tmp_path / "bare"
    shutil.copytree(toy / "bin", bare / "bin", ignore=shutil.ignore_patterns("emmt"))
    batched = run(generate_command(bare, checkpoint)).decoded()
    assert len({len(line.split()) for line in lines(toy / "text/test.en")}) > 2
    assert len(batched) == 16 and share_starting(batched, "ein") == 1
    assert run(generate_command(bare, checkpoint, "--task emmt_multitask --batch-size 1")).decoded() == batched
    interactive = (
        f"fairseq-interactive {bare}/bin --user-dir fairseq_emmt --path {checkpoint} --beam 2 --max-len-b 50 "
        f"--bpe sentencepiece --sentencepiece-model {toy}/bin/spm.model --buffer-size 16 --batch-size 16"
    )
    assert run(interactive, stdin=(toy / "text/test.en").read_text("utf-8")).decoded() == batched

    rebuilt = run(generate_command(toy, checkpoint, "--task multimodal_reconstruction")).decoded()
    assert list(rebuilt) == [n for n, image in enumerate(lines(toy / "text/test.images")) if image != "-"]
    assert share_starting(rebuilt, "a ") == 1


def test_reconstruction_alone_learns_to_read_the_objects(toy, tmp_path):
    options = f"--task multimodal_reconstruction {LEARN} --max-epoch 60 --save-interval 60 --validate-interval 60"
    log = run(train_command(toy, options=f"{options} --eval-bleu --log-format json"), cwd=tmp_path).log
    generate = generate_command(toy, tmp_path / "checkpoints/checkpoint_last.pt", "--task multimodal_reconstruction")
    assert share_right(run(generate).decoded(), toy / "text/test.en") > 0.7
    assert share_right(run(generate, "--filler", "ro").decoded(), toy / "text/test.en") < 0.2
    assert "--filler vo or ro" in refused(generate, "--filler", "mlm")

    # Validation BLEU is the score of the same words that `emmt score` sees.
    (tmp_path / "valid.log").write_text(run(generate, "--gen-subset", "valid", "--beam", "5").out, "utf-8")
    scores = json.loads(run(f"emmt score valid.log --ref {toy}/text/valid.en --subset --json", cwd=tmp_path).out)
    assert f'"valid_bleu": "{round(scores["bleu"], 2):g}"' in log

    start = "--finetune-from-model checkpoints/checkpoint_last.pt --save-dir both --max-update 1"
    assert "loading pretrained model" in run(train_command(toy, options=start), cwd=tmp_path).log


def test_both_losses_and_bleu_reach_the_log_and_tensorboard(toy, tmp_path):
    options = (
        """--max-epoch 1 --update-freq 2 --task multi_task_translation --eval-bleu-args '{"max_len_b": 5}' """
        "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric --tensorboard-logdir tb"
    )
    log = run(train_command(toy, options=options), cwd=tmp_path).log
    for folder, tag in (("train", "translation_loss"), ("train", "reconstruction_loss"), ("valid", "bleu")):
        (events,) = (tmp_path / "tb" / folder).iterdir()
        assert f"| {tag} " in log and tag.encode() in events.read_bytes()
    validate = f"fairseq-validate {toy}/bin --user-dir fairseq_emmt --path checkpoints/checkpoint_best.pt"
    again = run(f"{validate} --task emmt_multitask --batch-size 16 --log-format simple", cwd=tmp_path).log
    assert re.findall(r"\| bleu [\d.]+", again) == re.findall(r"\| bleu [\d.]+", log)


def test_empty_outputs_score_zero(toy, tmp_path):
    options = (
        """--max-epoch 2 --eval-bleu --eval-bleu-args '{"min_len": 0, "max_len_b": 0}' """
        "--best-checkpoint-metric bleu --maximize-best-checkpoint-metric"
    )
    assert run(train_command(toy, options=options), cwd=tmp_path).log.count("| bleu 0 |") == 2


@both_backbones
def test_under_the_stock_task_the_model_is_the_text_baseline(toy, tmp_path, backbone):
    command = train_command(toy, backbone, "--max-update 2 --task translation").replace("--precision fp32", "")
    run(command, cwd=tmp_path)
    checkpoint = tmp_path / "checkpoints/checkpoint_last.pt"
    assert {name.split(".")[0] for name in load_checkpoint(checkpoint)["model"]} == {"encoder", "decoder"}
    assert "translation only" in refused(generate_command(toy, checkpoint, "--task multimodal_reconstruction"))


def test_averaging_takes_the_mean_of_one_run(toy, trained, tmp_path):
    run(f"emmt average {trained} --last 2 -o mean.pt", cwd=tmp_path)
    mean, second, third = (
        load_checkpoint(p)["model"] for p in (tmp_path / "mean.pt", *sorted(trained.glob("*[23].pt")))
    )
    for name in mean:
        torch.testing.assert_close(mean[name], (second[name] + third[name]) / 2)
    assert len(run(generate_command(toy, tmp_path / "mean.pt")).decoded()) == 16
    assert "has 3 epoch checkpoints" in refused(f"emmt average {trained} --last 4 -o x.pt", cwd=tmp_path)
    run(train_command(toy, options="--seed 2 --max-update 1"), cwd=tmp_path)
    other = f"emmt average {trained}/checkpoint1.pt checkpoints/checkpoint_last.pt -o x.pt"
    assert "not from one run" in refused(other, cwd=tmp_path)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"scheme": "RS"}, "one of SR, SS, T"),
        ({"translation_ratio": 0}, "multimodal_reconstruction"),
        ({"entities": "other"}, "one of: gold"),
        ({"features": "other"}, "it has: gold"),
        ({"mask_all_phrases": True}, "rw or mlm"),
        ({"eval_bleu": True, "best_checkpoint_metric": "bleu"}, "--maximize-best-checkpoint-metric"),
        ({"source_lang": "de", "target_lang": "en"}, "prepare another corpus"),
    ],
)
def test_bad_options_are_refused(build, options, expected):
    with pytest.raises(InputError, match=expected):
        build(**options)


def test_a_stock_preset_trains_both_tasks_and_decodes(toy, tmp_path):
    command = f"fairseq-train {toy}/bin {OPTIONS} --arch transformer_tiny --max-epoch 1"
    assert "reconstruction_loss" in run(command, cwd=tmp_path).log
    checkpoint = tmp_path / "checkpoints/checkpoint_last.pt"
    weights = load_checkpoint(checkpoint)["model"]
    assert weights["encoder.layers.1.fc1.weight"].shape == (64, 64) and "encoder.layers.2.fc1.weight" not in weights
    assert not torch.equal(weights["encoder.embed_tokens.weight"], weights["decoder.embed_tokens.weight"])
    assert len(run(generate_command(toy, checkpoint, "--max-len-b 3")).decoded()) == 16


@pytest.mark.parametrize("arch", ["transformer_iwslt_de_en", "lstm_wiseman_iwslt_de_en"])
def test_other_presets_keep_their_sizes(build, arch):
    ours = build(extra=f"--arch {arch}", backbone="lstm")
    stock = ARCH_MODEL_REGISTRY[arch].build_model(ours.cfg.model, ours.task).state_dict()
    shapes = {name: x.shape for name, x in ours.model.state_dict().items() if name.startswith(("encoder", "decoder"))}
    assert shapes == {name: stock[name].shape for name in shapes} and hasattr(ours.model, "filler")


def test_another_kind_of_architecture_is_refused(build):
    with pytest.raises(InputError, match="emmt_transformer, emmt_lstm or emmt_pretrained"):
        build("lstm", "--arch fconv")


@pytest.fixture(scope="module")
def reordered(scenes, tmp_path_factory):
    """The toy corpus with its training lines reversed: every count agrees, and nothing else."""
    folder = tmp_path_factory.mktemp("reordered")
    for suffix in ("en", "de", "images"):
        (folder / f"train.{suffix}").write_text("\n".join(lines(scenes / f"train.{suffix}")[::-1]), "utf-8")
    options = "--tokenizer moses --lowercase --subwords bpe:100"
    run(f"emmt prepare c -s en -t de --train train --valid {scenes}/valid {options}", cwd=folder)
    run(f"emmt ground c --flickr30k-entities {scenes}/entities", cwd=folder)
    add_telling_features(folder / "c", ["train"])
    return folder / "c"


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("entities", "emmt ground"),
        ("entities/gold/train.jsonl", "emmt ground"),
        ("features", "emmt extract"),
        ("features/gold/train/vectors.npy", "emmt extract"),
        ("features/gold/train/rows.npy", "emmt extract"),
        ("bin/train.en-de.en.bin", "emmt prepare"),
        ("bin/train.en-de.de.bin", "emmt prepare"),
        ("text/train.en", "emmt prepare"),
        ("text/train.images", "emmt prepare"),
    ],
)
def test_files_of_other_text_are_refused_though_the_counts_agree(build, toy_copy, reordered, part, expected):
    if (reordered / part).is_dir():
        shutil.copytree(reordered / part, toy_copy / part, dirs_exist_ok=True)
    else:
        shutil.copy(reordered / part, toy_copy / part)
    with pytest.raises(InputError, match=expected):
        build(corpus=toy_copy).get_train_iterator(1)


def test_reconstruction_is_decoded_with_the_sets_that_trained_it(toy_copy, trained, tmp_path):
    shutil.copytree(toy_copy / "entities/gold", toy_copy / "entities/second")
    assert "several entity sets" in refused(train_command(toy_copy), cwd=tmp_path)
    result = run(generate_command(toy_copy, trained / "checkpoint_last.pt", "--task multimodal_reconstruction"))
    assert "entities gold, features gold" in result.log and len(result.decoded()) == 12


def test_missing_features_get_the_command_that_makes_them(toy_copy, tmp_path):
    shutil.rmtree(toy_copy / "features")
    assert "--images DIR --entities gold" in refused(train_command(toy_copy, options="--max-update 1"), cwd=tmp_path)


def test_another_dictionary_of_the_same_size_is_refused(toy_copy, trained):
    for path in toy_copy.glob("bin/dict.*"):
        path.write_text("\n".join(lines(path)[::-1]), "utf-8")
    assert "other dictionaries" in refused(generate_command(toy_copy, trained / "checkpoint_last.pt"))
