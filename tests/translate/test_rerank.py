"""`--rerank`, ensembles, and the two things that reranking asks of an engine."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from fairseq_emmt import Translator
from fairseq_emmt.errors import InputError
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.translate import matcher
from fairseq_emmt.translate.matcher import Matcher
from fairseq_emmt.translate.rerank import Candidate, Reranker, branches

from commands import refused, run
from toys import ROOT, generate_command, lines

COLOURS = {"rot": "red", "grün": "green", "blau": "blue", "gelb": "yellow"}


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    return export_model(trained / "checkpoint_last.pt", tmp_path_factory.mktemp("rerank") / "model", int8=False).root


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    for german, colour in COLOURS.items():
        Image.new("RGB", (20, 20), colour).save(folder / f"{german}.png")
    return folder


@pytest.fixture
def name_matcher(monkeypatch):
    """In place of the network: a text fits an image as often as it has the file's name."""
    monkeypatch.setattr(Matcher, "__init__", lambda *_: None)
    monkeypatch.setattr(Matcher, "logits", lambda _, pairs: [text.lower().count(path.stem) for text, path in pairs])


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_a_match_is_transformers_own_logit(family, image_text, scenes, monkeypatch):
    monkeypatch.setattr(matcher, "uses_bf16", lambda *_: False)
    folder, texts = image_text(family), ["Ein roter Ball.", "Eine Kiste ist über einem Stern."]
    paths = sorted((scenes / "images").iterdir())[:2]
    model = transformers.AutoModel.from_pretrained(folder)
    how = {"padding": "max_length", "max_length": 64, "return_attention_mask": False} if family == "siglip" else {}
    words = transformers.AutoTokenizer.from_pretrained(folder)(
        [text.lower() for text in texts] if how else texts, return_tensors="pt", **how or {"padding": True}
    )
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)([*map(Image.open, paths)], return_tensors="pt")
    wanted = model(**words, **pixels).logits_per_text - getattr(model, "logit_bias", 0)
    found = Matcher(str(folder), "cpu").logits([(text, path) for text in texts for path in paths])
    margin = 1e-3 if family == "siglip" else 1e-4  # SigLIP gets the exact GELU in place of its tanh form
    assert found == pytest.approx(wanted.flatten().tolist(), abs=margin) and len(set(found)) == 4


def test_an_image_is_read_once_unless_it_changes(image_text, squares, tmp_path, monkeypatch):
    read, load, path = [], matcher.load_image, shutil.copy(squares / "rot.png", tmp_path / "upload.png")
    monkeypatch.setattr(matcher, "load_image", lambda path: read.append(path) or load(path))
    scorer = Matcher(str(image_text("siglip")), "cpu")
    red = scorer.logits([("ein Ball", path), ("ein Stern", path)])
    assert scorer.logits([("ein Ball", path), ("ein Stern", path)]) == red and len(read) == 1
    Image.new("RGB", (30, 30), "blue").save(path)
    assert scorer.logits([("ein Ball", path), ("ein Stern", path)]) != red


@pytest.mark.parametrize("family", ["ours", "nllb"])
def test_both_engines_branch_alike_and_score_each_branch_in_full(family, trained, exported, public, scenes, tmp_path):
    paths, langs = [trained / "checkpoint_last.pt", exported], {}
    if family != "ours":  # whose outputs begin with a tag
        langs = {"source_lang": "en", "target_lang": "de"}
        paths = [public(family), export_model(public(family), tmp_path / "model", **langs).root]
    translators = [Translator.load(path, **langs) for path in paths]
    sources = [translators[0].tokenizers[0].encode(line) for line in lines(scenes / "test.en")[:3]]
    targets = [translators[0].tokenizers[1].encode(line) for line in lines(scenes / "test.de")[:3]]
    found = []
    for engine in (translator._engine for translator in translators):
        tables = engine.distributions(sources, targets)
        taken = [[engine.target_ids[piece] for piece in [*target, "</s>"]] for target in targets]
        found.append(np.concatenate([table[range(len(ids)), ids] for table, ids in zip(tables, taken, strict=True)]))
        if family == "ours":  # a random model does not end its outputs
            best = engine.translate(sources)
            others = branches(engine, sources, best, None)[0]
            assert len({tuple(output.pieces) for output in [best[0], *others]}) == len(others) + 1 > 5
            for output, table in zip(
                others, engine.distributions(sources[:1] * len(others), [o.pieces for o in others]), strict=True
            ):
                scores = [row[engine.target_ids[p]] for row, p in zip(table, [*output.pieces, "</s>"], strict=True)]
                # CTranslate2's beam forbids an empty output before its softmax, and so shares that probability out.
                empty = float(np.exp(table[0, engine.target_ids["</s>"]]))
                assert output.log_probability == pytest.approx(sum(scores), abs=1e-3 + empty)
    np.testing.assert_allclose(*found, atol=2e-3)


@pytest.mark.parametrize("engine", ["fairseq", "ctranslate2"])
def test_the_picture_chooses_and_only_where_there_is_one(engine, trained, exported, name_matcher, tmp_path):
    path = exported if engine == "ctranslate2" else trained / "checkpoint_last.pt"
    source, translator = ["A red ball is above a box."] * 4, Translator.load(path)
    (plain,), pieces = translator.translate(source[:1]), [translator.tokenizers[0].encode(source[0])]
    (others,) = branches(translator._engine, pieces, translator._engine.translate(pieces), None)
    words = {word for output in others for word in translator.tokenizers[1].decode(output.pieces).split()}
    words = sorted(word for word in words if word.isalpha() and word not in plain + source[0])[:3]
    images = [*(tmp_path / f"{word}.png" for word in words), None]
    for image in images[:3]:
        image.touch()
    chosen = Translator.load(path, rerank=True, rerank_weight=50).translate(source, images=images)
    assert all(word in text for word, text in zip(words, chosen[:3], strict=True))
    assert chosen[-1] == plain
    assert Translator.load(path, rerank=True, rerank_weight=0).translate(source, images=images) == [plain] * 4
    translator = Translator.load(path, rerank=True, rerank_weight=50)
    assert [translator.translate(source[:1], images=[image])[0] for image in images] == chosen
    for wrong, cause in ((None, "give `images`"), (images[:2], "one for each"), (["no.png"] * 4, "no.png does not")):
        with pytest.raises(InputError, match=cause):
            translator.translate(source, images=wrong)


def test_a_copy_of_the_source_gets_no_help_from_the_picture(name_matcher, tmp_path):
    def winner(*texts):
        candidates = [Candidate(text, -1 - n / 100) for n, text in enumerate(texts)]
        return texts[Reranker(None, 1, "cpu").choose([("The plant.", candidates, tmp_path / "plant.png")])[0]]

    assert winner("Das Werk.", "the plant", "Die Plant.") == "Das Werk."
    assert winner("Das Werk.", "Die Plantage.") == "Die Plantage."
    assert winner("Die plant.", "A plant, the plant, the plant.") == "Die plant."
    assert winner("The plant.", "Das Werk.", "Die Plantage.") == "Die Plantage."


def test_a_clear_lead_counts_for_more_than_a_slight_one(name_matcher, tmp_path):
    candidates = [Candidate("a b", -1), Candidate("a", -1.5), Candidate("b b b", -2), Candidate("b b b b", -3)]
    assert Reranker(None, 1, "cpu").scores(candidates, tmp_path / "b.png") == [-1, -2.5, 0, 5]


def test_the_command_checks_first_and_then_gives_what_python_gives(exported, image_text, public, scenes, tmp_path):
    source, names = lines(scenes / "test.en"), lines(scenes / "test.images")
    command = f"emmt translate {exported} --images list --image-dir {scenes}/images --rerank --rerank-model"
    given = {"cwd": tmp_path, "stdin": "\n".join(source)}
    write_lines(tmp_path / "list", names[:-1])
    assert "15" in refused(command, image_text("siglip"), **given)
    write_lines(tmp_path / "list", [*names[:-1], "lost.png"])
    assert "line 16" in refused(command, image_text("siglip"), **given)
    write_lines(tmp_path / "list", names)
    assert "is a t5 model" in refused(command, public("t5"), **given)
    assert "between 0 and" in refused(command, image_text("siglip"), "--rerank-weight", "nan", **given)
    assert "needs --images" in refused(f"emmt translate {exported} --rerank")
    assert "need --rerank" in refused(f"emmt translate {exported} --rerank-weight 1")
    found = run(command, image_text("siglip"), "--rerank-weight", 100, **given).out.splitlines()
    translator = Translator.load(exported, rerank=True, rerank_model=str(image_text("siglip")), rerank_weight=100)
    images = [None if name == "-" else scenes / "images" / name for name in names]
    assert found == translator.translate(source, images=images) != Translator.load(exported).translate(source)


def test_contrastive_pairs_with_a_picture_and_with_a_public_model(exported, public, squares, name_matcher, tmp_path):
    from fairseq_emmt.translate.contrastive import contrastive_of_model

    texts = ["Ein roter Ball.", "Ein blauer Ball."]
    files = {"src.en": ["A ball."] * 2, "correct.de": texts, "incorrect.de": texts[::-1]}
    for name, content in (files | {"img.order": ["rot.png", "blau.png"]}).items():
        write_lines(tmp_path / name, content)
    assert contrastive_of_model(tmp_path, exported, images=squares, rerank=True, rerank_weight=50).accuracy == 100
    assert json.loads(run(f"emmt analyze contrastive {tmp_path} --path {public('t5')} --json").out)["accuracy"] == 50


def test_an_ensemble_translates_and_scores_as_fairseq_s(toy, trained):
    both, source = f"{trained}/checkpoint2.pt:{trained}/checkpoint_last.pt", lines(toy / "text/test.en")
    wanted = list(run(generate_command(toy, both, "--beam 1")).decoded().values())
    assert run(f"emmt translate {both} --pretokenized --beam 1", stdin="\n".join(source)).out.splitlines() == wanted
    engines = [Translator.load(path)._engine for path in (both, *both.split(":"))]
    mixed, *members = (next(engine.distributions([["▁a"]], [["▁ein"]])) for engine in engines)
    torch.testing.assert_close(np.exp(mixed), np.exp(members).mean(0))
    with pytest.raises(InputError, match="never.pt does not exist"):
        Translator.load(f"{both}:{trained.parent}/never.pt")
    with pytest.raises(InputError, match="differ in their languages, subwords or dictionaries"):
        Translator.load(f"{both}:{ROOT}/tests/stored/version2/transformer/checkpoint_last.pt")
