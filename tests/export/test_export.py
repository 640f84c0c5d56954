"""`emmt export`, against fairseq's own decoding of the checkpoint."""

import itertools
import json
import os
import re
import shutil
from argparse import Namespace
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from fairseq.data import Dictionary

from fairseq_emmt import Translator, register
from fairseq_emmt.compat.storage import load_checkpoint, save_checkpoint
from fairseq_emmt.core.checkpoint import build_model
from fairseq_emmt.errors import InputError
from fairseq_emmt.export import shortlist
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.formats.runs import Run, Training
from fairseq_emmt.translate.requests import Request

from commands import refused, run
from toys import ROOT, contents, generate_command, lines, stamps

STORED, EXPORT = ROOT / "tests/stored", ROOT / "tests/stored/version1/export"
SMALL = {"encoder_embed_dim": 16, "encoder_ffn_embed_dim": 16, "encoder_layers": 1, "decoder_layers": 1}
PRE_NORM = {"encoder_normalize_before": True, "decoder_normalize_before": True}


def untrained(corpus, path, arch="emmt_transformer", **options):
    register()
    args = Namespace(**{"arch": arch, "share_all_embeddings": False, "criterion": "", **SMALL, **options})
    model = build_model(args, [Dictionary.load(f"{corpus}/bin/dict.en.txt")] * 2)
    cfg = {"model": args, "task": {"data": f"{corpus}/bin"}}
    save_checkpoint({"cfg": cfg, "model": model.state_dict(), "optimizer_history": []}, path)
    return path


def test_fairseq_without_the_plugin_and_ctranslate2_give_the_checkpoint_s_output(toy, trained, tmp_path):
    checkpoint, limits = trained / "checkpoint_last.pt", "--max-len-a 3 --max-len-b 200"
    printed = run(f"emmt export {checkpoint} -o model --no-int8", cwd=tmp_path).out
    assert re.fullmatch("model: .* in float32\n", printed)
    ours = run(generate_command(toy, checkpoint, limits))
    stock = run(generate_command(toy, tmp_path / "model/model.pt", limits).replace("--user-dir fairseq_emmt", ""))
    assert stock.decoded() == ours.decoded() and stock.scores() == pytest.approx(ours.scores(), abs=1e-4)

    names = load_checkpoint(tmp_path / "model/model.pt")["model"]
    assert {name.split(".")[0] for name in names} == {"encoder", "decoder"}
    assert not any(str(toy.parent).encode() in content for content in contents(tmp_path / "model").values())
    for path in (tmp_path / "model", tmp_path / "model/model.pt", checkpoint):
        found = Translator.load(path, pretokenized=True, beam=2).translate(lines(toy / "text/test.en"))
        assert found == list(ours.decoded().values())


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
def test_released_checkpoints_export_from_wherever_they_lie_with_their_corpus(tmp_path, backbone):
    """The Transformer is of scheme SS, and both name their corpus by a relative path."""
    checkpoint = STORED / "version1" / backbone / "checkpoint_last.pt"
    export = export_model(checkpoint, tmp_path / "model", int8=False)
    assert (export.meta["architecture"], bool(export.meta["ctranslate2"])) == (backbone, backbone == "transformer")
    sentences = lines(STORED / "version1/corpus/text/test.en")
    expected = Translator.load(checkpoint, beam=1).translate(sentences)
    assert all(expected) and Translator.load(export.root, beam=1).translate(sentences) == expected


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_export_translates_as_it_did(version):
    folder = STORED / f"version{version}/export"
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    for path in ("model", "model/model.pt"):
        assert Translator.load(folder / path).translate(expected) == list(expected.values())


def test_scheme_t_exports_and_reconstruction_alone_does_not(build, tmp_path):
    trainer = build(scheme="T")
    state = {"cfg": {"model": trainer.cfg.model}, "model": trainer.get_model().state_dict(), "optimizer_history": []}
    save_checkpoint(state, tmp_path / "t.pt")
    assert export_model(tmp_path / "t.pt", tmp_path / "t", corpus=trainer.cfg.task.data).meta["ctranslate2"]

    state = load_checkpoint(STORED / "version1/transformer/checkpoint_last.pt")
    state["cfg"]["model"].emmt["data"]["task"] = "reconstruction"
    save_checkpoint(state, tmp_path / "rebuilds.pt")
    with pytest.raises(InputError, match="reconstruction alone"):
        export_model(tmp_path / "rebuilds.pt", tmp_path / "no")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"decoder_attention_heads": 2}, "must have the same value"),
        ({"cross_self_attention": True}, "other scores"),  # which the converter passes over in silence
        ({"arch": "emmt_lstm", "share_decoder_input_output_embed": False}, "no recurrent models"),
    ],
)
def test_what_ctranslate2_cannot_run_stays_a_fairseq_model(toy, tmp_path, options, reason):
    checkpoint = untrained(toy, tmp_path / "odd.pt", **options)
    with pytest.raises(InputError, match=reason):
        export_model(checkpoint, tmp_path / "model", int8=True)
    assert list(tmp_path.iterdir()) == [checkpoint]
    export = export_model(checkpoint, tmp_path / "model")
    assert export.meta["ctranslate2"] is None and not (export.root / "ctranslate2").exists()


def test_another_architecture_is_refused(toy, tmp_path):
    sizes = {"encoder_layers": "[(8, 3)]", "decoder_layers": "[(8, 3)]"}
    checkpoint = untrained(toy, tmp_path / "conv.pt", "fconv", max_source_positions=9, max_target_positions=9, **sizes)
    assert "neither fairseq's Transformer nor its LSTM" in refused(f"emmt export {checkpoint} -o {tmp_path}/model")


@pytest.mark.parametrize("inside_mixture", [False, True])
def test_a_setting_that_fairseq_would_run_as_code_is_refused(tmp_path, inside_mixture):
    path = (
        ROOT / "tests/stored/version1/mixtures/mixture.pt"
        if inside_mixture
        else STORED / "version1/lstm/checkpoint_last.pt"
    )
    state = load_checkpoint(path)
    settings = state["cfg"]["model"].expert_args[0] if inside_mixture else vars(state["cfg"]["model"])
    settings["decoder_attention"] = f"open('{tmp_path}/ran', 'w')"
    save_checkpoint(state, tmp_path / "model.pt")
    with pytest.raises(InputError, match="decoder_attention is code"):
        Translator.load(tmp_path / "model.pt", corpus=STORED / "version1/corpus")
    assert not (tmp_path / "ran").exists()


def test_a_second_export_changes_nothing_and_nothing_else_is_replaced(trained, tmp_path):
    checkpoint, root = trained / "checkpoint_last.pt", tmp_path / "model"
    export_model(checkpoint, root, int8=False)
    before, size = stamps(root), (root / "ctranslate2/model.bin").stat().st_size
    export_model(checkpoint, root)
    with pytest.raises(InputError, match="checkpoint was .* --overwrite"):
        export_model(trained / "checkpoint1.pt", root)
    with pytest.raises(InputError, match="not an export"):
        export_model(checkpoint, tmp_path, overwrite=True)
    for name, make in {
        "notes.txt": Path.touch,
        "dict.fr.txt": Path.touch,
        "bpe.codes": Path.touch,
        "ctranslate2/notes.txt": Path.touch,
        "ctranslate2/mine": Path.mkdir,
        "link": lambda path: path.symlink_to("gone"),
    }.items():
        make(root / name)
        with pytest.raises(InputError, match=f"would remove .*{name}"):
            export_model(checkpoint, root, int8=True, overwrite=True)
        (Path.rmdir if make is Path.mkdir else Path.unlink)(root / name)
    with pytest.raises(InputError, match="model.pt, which this command reads"):
        export_model(root / "model.pt", root, overwrite=True)
    (tmp_path / "theirs").mkdir()
    for name in ("export.json", "model.pt"):
        (tmp_path / "theirs" / name).write_text('{"format": "onnx"}')
    with pytest.raises(InputError, match="not an export"):
        export_model(checkpoint, tmp_path / "theirs", overwrite=True)
    assert stamps(root) == before
    assert export_model(checkpoint, root, int8=True, overwrite=True).meta["ctranslate2"]["weights"] == "int8"
    assert (root / "ctranslate2/model.bin").stat().st_size < size - 40_000

    (root / "ctranslate2/model.bin").write_bytes(b"cut short")
    with pytest.raises(InputError, match="model.bin is missing or has changed"):
        Translator.load(root)
    os.truncate(root / "export.json", 400)
    with pytest.raises(InputError, match="damaged; rebuild it with .* --overwrite"):
        Translator.load(root)
    export_model(checkpoint, root, overwrite=True).check_files()


def test_a_diverged_checkpoint_is_refused_as_such(toy, tmp_path):
    state = load_checkpoint(path := untrained(toy, tmp_path / "nan.pt"))
    state["model"]["decoder.layers.0.fc1.bias"][3] = torch.nan
    save_checkpoint(state, path)
    for command in (f"export {path} -o {tmp_path}/model", f"translate {path}"):
        assert "diverged" in refused(f"emmt {command}")
    assert list(tmp_path.iterdir()) == [path]


def test_a_runaway_is_cut_at_its_own_length_and_a_second_search_cannot_repeat_itself(toy, tmp_path):
    state = load_checkpoint(path := untrained(toy, tmp_path / "loop.pt", **PRE_NORM))
    state["model"]["decoder.layer_norm.weight"][:] = 0
    state["model"]["decoder.layer_norm.bias"][:] = 1
    state["model"]["decoder.output_projection.weight"][:] = torch.eye(16)[0] * -9
    state["model"]["decoder.output_projection.weight"][20:30, 0] = -torch.arange(10.0)
    save_checkpoint(state, path)
    found = []
    for model in (path, export_model(path, tmp_path / "model", int8=False).root):
        requests = [Request("a ball"), Request("a ball " * 20)]
        cut = Translator.load(model, beam=2, pretokenized=True).run(requests)
        assert [result.flags for result in cut] == [("runaway",)] * 2
        assert len(cut[0].translation) / len(cut[1].translation) == pytest.approx(296 / 392, rel=0.01)
        found.append([result.translation for result in cut])
        engine = Translator.load(model, beam=2)._engine
        (again,) = engine.translate([["▁a"]], repeats=False)
        assert max(Counter(zip(again.pieces, again.pieces[1:], again.pieces[2:], strict=False)).values()) == 1
    assert found[0] == found[1] and (model / "ctranslate2").is_dir()


def test_a_sure_translation_is_not_lost_to_unlikely_ones_that_end_first(toy, tmp_path):
    """At each of nine positions one piece is all but certain, and the next best thing is to stop."""
    options = {
        **PRE_NORM,
        "encoder_learned_pos": True,
        "decoder_learned_pos": True,
        "separate_embeddings": True,
    }
    state = load_checkpoint(path := untrained(toy, tmp_path / "sure.pt", **options))
    weights, words = state["model"], Dictionary.load(f"{toy}/bin/dict.de.txt")
    for name, value in weights.items():
        if re.match(r"decoder.*(out_proj|fc2|embed_tokens|output_projection)", name):
            value.zero_()
    weights["decoder.embed_positions.weight"][2:18] = torch.eye(16)
    table = weights["decoder.output_projection.weight"]
    table[words.index("▁ein"), :9], table[words.eos(), :9], table[words.eos(), 9] = 8, 5, 8
    table[words.index("▁ein"), 15], table[words.eos(), 15] = -72, -53  # each row sums to zero
    save_checkpoint(state, path)
    root, sure = export_model(path, tmp_path / "model", int8=False).root, " ".join(["ein"] * 9)
    assert (root / "ctranslate2").is_dir() and run(generate_command(toy, root / "model.pt")).decoded()[0] != sure
    for model in (path, root):
        assert Translator.load(model, beam=2).translate(["a ball"]) == [sure]


def test_a_translation_is_the_checkpoint_s_whatever_its_neighbours(toy, trained, tmp_path):
    """The export is one of version 1 in all but name: it has a shortlist, here a harmful one."""
    root, random = export_model(trained, tmp_path / "model", int8=False).root, Random(0)
    (root / "ctranslate2/vmap.txt").write_text("\t▁ein\n", "utf-8")
    words = " ".join(lines(toy / "text/test.en")).replace(".", "").split()
    sentences = [" ".join(random.choices(words, k=random.choice([1, 3, 6, 9, 12, 40]))) for _ in range(16)]
    for paths, pool in (([trained, root], sentences), ([STORED / "version1/lstm"], ["a box", "a big red star is"])):
        translators = [Translator.load(path, beam=3) for path in paths]
        alone = {sentence: translators[0].translate([sentence])[0] for sentence in pool}
        for translator, size in itertools.product(translators, (3, 5 * len(pool))):
            batch = random.choices(pool, k=size)
            assert translator.translate(batch) == [alone[sentence] for sentence in batch]
    asked, default = (Translator.load(root, **options).translate(sentences) for options in ({"shortlist": True}, {}))
    assert asked != default and len(set(default)) > 1


def test_a_run_folder_gives_the_checkpoint_that_was_tested(trained, tmp_path):
    folder = tmp_path / "system/seed1"
    shutil.copytree(trained, folder / "checkpoints")
    Run(folder, "system", 1).write_training(Training(1.0, "cpu", 1, 3, 30, "checkpoint2.pt", "", {}))
    wanted = load_checkpoint(trained / "checkpoint2.pt")["model"]
    found = load_checkpoint(export_model(folder, tmp_path / "model").root / "model.pt")["model"]
    assert torch.equal(found["encoder.embed_tokens.weight"], wanted["encoder.embed_tokens.weight"])
    with pytest.raises(InputError, match="such as .*system/seed1"):
        export_model(tmp_path / "system", tmp_path / "other")


def test_a_checkpoint_needs_no_corpus(scenes, toy, trained, tmp_path):
    state = load_checkpoint(trained / "checkpoint_last.pt")
    state["cfg"]["task"]["data"] = str(tmp_path / "gone/bin")
    save_checkpoint(state, tmp_path / "alone.pt")
    text = (scenes / "test.en").read_text("utf-8")
    expected = Translator.load(trained / "checkpoint_last.pt", corpus=toy).translate(text.splitlines())
    run("emmt export alone.pt -o model", cwd=tmp_path)
    for model in ("alone.pt", "model"):
        assert run(f"emmt translate {model}", cwd=tmp_path, stdin=text).out.splitlines() == expected
    for name, origin in {"src.en": "test.en", "correct.de": "test.de", "incorrect.de": "test.de"}.items():
        shutil.copy(scenes / origin, tmp_path / name)
    assert "16 ties" in run("emmt analyze contrastive . --path alone.pt", cwd=tmp_path).out
    assert "--corpus" in refused("emmt export alone.pt -o fast --shortlist", cwd=tmp_path)
    assert export_model(tmp_path / "alone.pt", tmp_path / "fast", shortlist=True, corpus=toy).meta["ctranslate2"]


def test_a_moved_corpus_is_named_and_another_is_refused(toy, tmp_path):
    checkpoint = shutil.copy(STORED / "version1/lstm/checkpoint_last.pt", tmp_path)
    with pytest.raises(InputError, match="trained on corpus/bin.*--corpus"):
        Translator.load(checkpoint)
    with pytest.raises(InputError, match="other dictionaries"):
        Translator.load(checkpoint, corpus=toy)
    assert Translator.load(checkpoint, corpus=STORED / "version1/corpus/bin").translate(["a box"]) != [""]


def test_the_shortlist_ranks_by_dice_s_coefficient():
    words = Dictionary()
    ids = {word: words.add_symbol(word) for word in "a dog cat rex ein hund katze bellt".split()}
    pairs = [("a dog", "ein hund"), ("a dog", "ein hund bellt"), ("a cat", "ein katze"), ("rex", "bellt ein")]
    sides = [[np.array([ids[word] for word in pair[side].split()]) for pair in pairs] for side in (0, 1)]
    found = shortlist.Cooccurrence(*sides, words, words).vocabulary_map(shortlist.ShortlistSize(1, 2))
    table = dict(line.split("\t") for line in found)
    assert [table[piece] for piece in ("", "dog", "cat", "rex")] == ["ein", "hund bellt dog", "katze cat", "bellt rex"]


def test_a_shortlist_that_changes_the_validation_output_is_passed_over(toy, trained, tmp_path, monkeypatch):
    harmful, harmless = shortlist.ShortlistSize(1, 0), shortlist.ShortlistSize(50, 50)
    monkeypatch.setattr(shortlist, "MIN_VALID_PAIRS", 10)
    monkeypatch.setattr(shortlist, "SIZES", [harmful, harmless])
    assert export_model(trained, tmp_path / "plain").meta["ctranslate2"]["shortlist"] is None
    export = export_model(trained, tmp_path / "a", int8=True, shortlist=True)
    assert export_model(trained, tmp_path / "a", int8=True) == export
    assert export.meta["ctranslate2"]["shortlist"]["common"] == 50 and "ctranslate2/vmap.txt" in export.meta["files"]
    monkeypatch.setattr(shortlist, "SIZES", [harmful])
    export = export_model(trained, tmp_path / "b", shortlist=True)
    assert export.meta["ctranslate2"]["shortlist"] is None and "ctranslate2/vmap.txt" not in export.meta["files"]
