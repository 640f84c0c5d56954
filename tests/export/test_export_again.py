"""An export stands wherever its checkpoint or its public model would."""

import json
import shutil
from pathlib import Path

import ctranslate2
import numpy as np
import pytest

from fairseq_emmt import Translator
from fairseq_emmt.compat.storage import load_checkpoint, save_checkpoint
from fairseq_emmt.errors import InputError
from fairseq_emmt.export import convert
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.translate.models import open_model
from fairseq_emmt.translate.search import Search

from commands import refused, run
from toys import ROOT, contents, stamps

STORED = ROOT / "tests/stored"


def table(*members):
    """(length, vocabulary): a model's or an ensemble's probabilities for one pair."""
    engine = open_model(Path(":".join(map(str, members))), ("en", "de"), None, None, Search()).engine
    return np.exp(next(engine.distributions([engine.vocabulary[10:14]], [engine.target_vocabulary[10:12]])))


@pytest.mark.parametrize("family", ["t5", "marian", "nllb", None])
def test_exporting_an_export_gives_what_exporting_its_model_would(public, tmp_path, family):
    model = shutil.copytree(public(family) if family else STORED / "version2/transformer", tmp_path / "origin")
    langs = {"source_lang": "en", "target_lang": "de"}
    first, wanted = (export_model(model, tmp_path / f"{int8}", int8=int8, **langs) for int8 in (False, True))
    wanted_table = table(model)
    shutil.rmtree(model)
    again = export_model(first.root, tmp_path / "again", int8=True)
    assert contents(again.root / "ctranslate2") == contents(wanted.root / "ctranslate2")
    assert all(again.meta[key] == wanted.meta[key] for key in wanted.meta.keys() - {"request", "files"})
    np.testing.assert_allclose(table(first.root, again.root), wanted_table, atol=1e-5)


def test_an_export_of_the_first_release_is_quantised_where_it_lies(tmp_path):
    root = shutil.copytree(STORED / "version1/export/model", tmp_path / "model")
    expected = json.loads((STORED / "version1/export/expected.json").read_text("utf-8"))
    assert "CTranslate2 in int8" in run("emmt export model -o model --int8 --overwrite", cwd=tmp_path).out
    assert Translator.load(root / "model.pt").translate(expected) == list(expected.values())
    export_model(root, tmp_path / "float", int8=False)
    before = stamps(tmp_path)
    export_model(root, tmp_path / "float", int8=False)
    assert stamps(tmp_path) == before
    assert Translator.load(tmp_path / "float").translate(expected) == list(expected.values())
    with pytest.raises(InputError, match="give --corpus"):
        export_model(root, tmp_path / "fast", shortlist=True)
    (root / "model.pt").unlink()
    with pytest.raises(InputError, match="model.pt is missing"):
        export_model(root, tmp_path / "other")


def test_an_export_joins_an_ensemble_as_its_checkpoint_does(trained, tmp_path):
    first, last = trained / "checkpoint1.pt", trained / "checkpoint_last.pt"
    root = export_model(last, tmp_path / "model", int8=True).root
    np.testing.assert_allclose(table(first, root), (table(first) + table(last)) / 2, atol=1e-6)
    with pytest.raises(InputError, match="differ in their languages, subwords or dictionaries"):
        Translator.load(f"{root}:{STORED}/version1/export/model")


def test_a_glossary_travels_with_an_export_until_another_takes_its_place(trained, tmp_path):
    for name, word in (("first", "streifenpferd"), ("second", "steppentier"), ("bad", "a\nzebra,b")):
        (tmp_path / f"{name}.csv").write_text(f"en,de\nzebra,{word}\n")

    def says(model, **options):
        return Translator.load(model, beam=1, **options).translate(["a red zebra"])[0]

    run(f"emmt export {trained} -o model --glossary first.csv", cwd=tmp_path)
    root, again = tmp_path / "model", export_model(tmp_path / "model", tmp_path / "again", int8=True).root
    assert all("streifenpferd" in says(model) for model in (root, again, f"{root}:{trained}"))
    with pytest.raises(InputError, match="glossary was"):
        export_model(trained, root, glossary=tmp_path / "second.csv")
    with pytest.raises(InputError, match="line 3"):
        export_model(root, root, glossary=tmp_path / "bad.csv", overwrite=True)
    assert "steppentier" in says(root, glossary=tmp_path / "second.csv") and "streifenpferd" in says(root)
    assert "steppentier" in says(export_model(root, root, glossary=tmp_path / "second.csv", overwrite=True).root)


@pytest.mark.parametrize(("outlier", "weights"), [(0, "int8"), (1e6, "float32")])
def test_validation_pairs_refuse_int8_where_it_does_harm(trained, tmp_path, monkeypatch, outlier, weights):
    """A huge weight on a unit that never fires changes nothing, but int8 rounds the rest of its row to 0."""
    monkeypatch.setattr(convert, "_INT8_COST", 0.2)  # so narrow a model loses a little in any case
    state = load_checkpoint(trained / "checkpoint_last.pt")
    for name, tensor in state["model"].items():
        if name.endswith(("v_proj.weight", "v_proj.bias", "fc1.weight", "fc1.bias")):
            tensor[0] = 0
        elif name.endswith(("out_proj.weight", "fc2.weight")):
            tensor[:, 0] = outlier
    save_checkpoint(state, tmp_path / "model.pt")
    export = export_model(tmp_path / "model.pt", tmp_path / "export")
    assert ctranslate2.Translator(str(export.root / "ctranslate2")).compute_type.startswith(weights)
    assert export.meta["ctranslate2"]["weights"] == weights
    same, other = ("--int8", "--no-int8") if weights == "int8" else ("--no-int8", "--int8")
    for options in ("", same):
        assert f"in {weights}" in run(f"emmt export model.pt -o export {options}", cwd=tmp_path).out
    assert "int8 was" in refused(f"emmt export model.pt -o export {other}", cwd=tmp_path)
    assert f"in {weights}" in run("emmt export export -o again", cwd=tmp_path).out
