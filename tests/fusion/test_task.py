"""The task `multimodal_translation`: its batches, its refusals and its logs."""

import shutil
from argparse import Namespace

import numpy as np
import pytest
import torch
from fairseq import metrics, tasks

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import check_continuation
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.prepare.features.arrays import import_array

from toys import WORDS, both_backbones


@pytest.fixture(scope="module")
def trainer(build, pictured):
    def trainer(fusion, backbone="transformer", corpus=pictured, **options):
        return build(backbone, "--task multimodal_translation", corpus, fusion=fusion, **options)

    return trainer


def batches(trainer):
    return list(trainer.get_train_iterator(1).next_epoch_itr())


def decoding(*trainers, split="test", **options):
    """The split as a task that has loaded these models gives it."""
    cfg = trainers[0].cfg.task.copy()
    cfg.update({"fusion": "", "features": None, **options})
    task = tasks.setup_task(cfg)
    models = [task.build_model(trainer.cfg.model, from_checkpoint=True).eval() for trainer in trainers]
    task.load_dataset(split)
    dataset = task.dataset(split)
    return task, models, dataset.collater([dataset[line] for line in range(len(dataset))])


@pytest.mark.parametrize("left", [True, False])
def test_each_sentence_has_its_own_image_and_each_token_its_own_region(trainer, pictured, left, caplog):
    made = trainer("parallel-rcnn", left_pad_source=left)
    corpus, dictionary = Corpus.open(pictured), made.task.src_dict
    captions, names = corpus.sentences("train", "en"), corpus.images("train")
    for batch in batches(made):
        inputs = batch["net_input"]
        for row, line in enumerate(batch["id"].tolist()):
            links, images = inputs["image_links"][row], inputs["images"][row]
            if names[line] is None:
                assert inputs["image_padding"][row].all() and (links == -1).all()
                continue
            assert images[0].tolist() == [word in captions[line] for word in WORDS]
            for slot in (1, 2):
                phrase = dictionary.string(inputs["src_tokens"][row][links == slot], "sentencepiece").split()
                assert len(phrase) >= 2 and images[slot].tolist() == [word in phrase for word in WORDS]
    assert "train: 40 of 160 captions have no image (features global, gold)" in caplog.text


def test_shuffling_changes_the_images_and_keeps_the_links(trainer):
    made = trainer("parallel-rcnn")
    own, shuffled = (decoding(made, shuffle_images=seed)[2]["net_input"] for seed in (0, 1))
    assert all(torch.equal(own[key], shuffled[key]) for key in ("image_links", "image_padding", "src_tokens"))
    assert (own["images"] != shuffled["images"]).flatten(1).any(1).sum() == 12


@both_backbones
@pytest.mark.parametrize("fusion, scheme", [("hierarchical", "SS"), ("vmmt-c", "T"), ("trg-mul", "SR")])
def test_reconstruction_trains_the_backbone_without_the_method(trainer, backbone, fusion, scheme):
    made = trainer(fusion, backbone, scheme=scheme)
    found = batches(made)
    for rebuilding in (False, True):
        made.train_step([next(batch for batch in found if ("slots" in batch["net_input"]) == rebuilding)])
        reached = {name.split(".")[0] for name, weight in made.model.named_parameters() if weight.grad is not None}
        assert ("fusion" in reached, "filler" in reached) == (not rebuilding, rebuilding)


def test_the_plain_step_has_the_same_losses_and_logs(trainer):
    logs = []
    for plain in (False, True):
        made = trainer("gumbel-attention", plain_step=plain)
        for module in made.model.modules():
            module.p = 0.0  # the tuned dropout draws other masks
        with metrics.aggregate(new_root=True) as meters:
            made.train_step(batches(made)[:2])
        logs.append([meters.get_smoothed_value(key) for key in ("loss", "similarity_loss", "gate", "kept")])
    assert logs[0] == pytest.approx(logs[1], abs=2e-3) and min(logs[0]) > 0


def test_without_a_method_the_model_is_the_text_baseline(trainer, build, pictured):
    ours, baseline = trainer("").model, build(corpus=pictured, translation_ratio=1).model
    torch.testing.assert_close(ours.state_dict(), baseline.state_dict(), rtol=0, atol=0)


def test_an_ensemble_may_mix_methods_but_not_features(trainer):
    members = [trainer(name) for name in ("image-word", "", "imagination", "gated")]
    task, models, batch = decoding(*members)
    assert len(task.build_generator(models, Namespace(beam=2, max_len_b=3)).generate(models, batch)) == 16
    with pytest.raises(InputError, match="must read the same features"):
        decoding(members[0], trainer("doubly-attentive"))


def test_wrong_features_are_refused_with_the_command_that_makes_the_right_ones(trainer, pictured, tmp_path):
    corpus = shutil.copytree(pictured, tmp_path / "corpus")
    gated, imagination = trainer("gated", corpus=corpus), trainer("imagination", corpus=corpus)
    for split, count in (("train", 160), ("test", 16)):
        np.save(tmp_path / "wide.npy", np.ones((count, 11), "f2"))
        import_array(corpus, tmp_path / "wide.npy", split, name="wide")
    np.save(tmp_path / "tiny.npy", np.full((16, 9), 1e-12, "f4"))
    import_array(corpus, tmp_path / "tiny.npy", "test", name="tiny")
    shutil.rmtree(corpus / "features/global/valid")
    shutil.rmtree(corpus / "features/grid")
    for attempt, message in [
        (
            lambda: trainer("gated", corpus=corpus),
            r"several sets of global; give --features one of: global, tiny, wide",
        ),
        (lambda: trainer("gated", features="grid"), r"holds grid features, .* reads global; .* --kind global`"),
        (lambda: trainer("", features="global"), r"this run reads none; .* a --fusion method"),
        (lambda: trainer("", features="grid", scheme="SR"), r"holds grid features, and this run reads regions"),
        (lambda: trainer("gated", features="glob"), r"no feature set 'glob'"),
        (lambda: trainer("hierarchical", corpus=corpus), r"reads grid or patches .* gold \(regions\).* --kind grid`"),
        (lambda: trainer("parallel-rcnn", corpus=corpus, features="wide"), r"one width, and finds 11 in .* and 9 in"),
        (lambda: decoding(gated, features="wide"), r"of width 11, and the model reads global features of width 9"),
        (lambda: decoding(gated, features="tiny"), r"was multiplied by .* and the model's features by 1;"),
        (lambda: decoding(gated, features="gold"), r"holds regions features"),
        (lambda: decoding(gated, split="valid"), r"does not cover valid.* --name global --splits valid`"),
        (lambda: decoding(gated, fusion="graph"), r"trained with --fusion gated"),
        (lambda: trainer("gated", both_directions=True), r"text alone"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
    assert "images" not in decoding(imagination, split="valid")[2]["net_input"]


def test_a_run_cannot_resume_with_another_method_or_other_options(trainer):
    saved = trainer("imagination").cfg.model
    check_continuation("x", saved, trainer("imagination", fusion_options="margin=0.1").cfg.model, resuming=True)
    for other in (trainer("gated"), trainer("imagination", fusion_options="margin=0.2")):
        with pytest.raises(InputError, match="other settings or data .fusion"):
            check_continuation("x", saved, other.cfg.model, resuming=True)
