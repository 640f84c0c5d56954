import copy
import shutil
from argparse import Namespace

import pytest
import torch
from fairseq import models, tasks

from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.core.checkpoint import build_model
from fairseq_emmt.errors import InputError

from commands import run
from shell import script
from toys import CASES, ROOT, generate_command, lines

SIZES = "--encoder-embed-dim 16 --encoder-ffn-embed-dim 32 --encoder-layers 1 --decoder-layers 1"
SIZES += " --encoder-attention-heads 2 --decoder-attention-heads 2"


def test_the_recipe_starts_from_a_stock_model_and_translates_exactly_as_it_did(tmp_path):
    text = CASES / "text/clean"
    run(f"fairseq-preprocess -s en -t de --trainpref {text} --validpref {text}", cwd=tmp_path)
    stock = f"--arch transformer {SIZES} --activation-fn gelu --encoder-learned-pos --optimizer adam --lr 0.02"
    run(f"fairseq-train data-bin {stock} --batch-size 4 --max-update 3 --num-workers 0", cwd=tmp_path)
    (tmp_path / "boxes.csv").write_text("image,phrase,x,y,w,h\n1,red ball,4,16,20,20\n")
    arguments = ["checkpoints/checkpoint_last.pt", "data-bin", "en", "de", CASES / "lists/clean.txt", CASES / "images"]
    # With no learning rate, the first checkpoint holds the weights that training started from.
    options = f"{SIZES} --lr 0 --max-update 1".split()
    printed = script(
        ROOT / "examples/own_data/own_model.sh", *arguments, "w", *options, cwd=tmp_path, BOXES="boxes.csv"
    )
    assert "w/emmt: valid\nBLEU" in printed

    def outputs(log):
        return sorted(line for line in log if line.startswith(("H-", "P-")))

    same = "--gen-subset valid --post-process none --beam 5 --max-len-a 3 --max-len-b 200 --batch-size 64"
    before = run(generate_command("w/corpus", arguments[0], same), cwd=tmp_path).out.splitlines()
    assert outputs(lines(tmp_path / "w/emmt/generate-valid.log")) == outputs(before) and len(outputs(before)) == 8
    assert "filler.projection.weight" in load_checkpoint(tmp_path / "w/emmt/checkpoints/checkpoint_last.pt")["model"]


@pytest.fixture
def start(build, toy, tmp_path):
    """Saves a stock model with random weights, and returns it with the EMMT model that starts from it."""
    trainers = {"transformer": build(), "lstm": build("lstm")}
    dictionary = trainers["lstm"].task.source_dictionary

    def start(backbone, settings, data=toy / "bin", langs=("en", "de"), dictionary=dictionary, ours=None, **options):
        args = Namespace(arch=backbone, **settings)
        models.ARCH_CONFIG_REGISTRY[backbone](args)
        args.criterion = "cross_entropy"
        stock = build_model(args, [dictionary] * 2)
        task = {"data": str(data), "source_lang": langs[0], "target_lang": langs[1]}
        state = {"cfg": {"model": args, "task": task}, "model": stock.state_dict(), "optimizer_history": []}
        torch.save(state, tmp_path / "stock.pt")
        cfg = copy.deepcopy(trainers[ours or backbone].cfg)
        cfg.task.update({"init_from": str(tmp_path / "stock.pt"), **options})
        return stock.eval(), tasks.setup_task(cfg.task).build_model(cfg.model).eval()

    start.dictionary = dictionary
    return start


TRANSFORMER = {"encoder_embed_dim": 32, "encoder_ffn_embed_dim": 64, "encoder_layers": 1, "decoder_layers": 1}
TRANSFORMER |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
LSTM = {"encoder_embed_dim": 32, "encoder_hidden_size": 16, "decoder_embed_dim": 32, "decoder_out_embed_dim": 32}


def test_every_switch_of_the_checkpoint_is_followed(start):
    switches = {
        "transformer": "share_all_embeddings share_decoder_input_output_embed encoder_normalize_before "
        "decoder_normalize_before decoder_learned_pos layernorm_embedding no_scale_embedding "
        "no_token_positional_embeddings cross_self_attention",
        "lstm": "encoder_bidirectional share_decoder_input_output_embed",
    }
    source, lengths = torch.tensor([[5, 6, 7, 2], [1, 8, 9, 2]]), torch.tensor([4, 3])
    for backbone, sizes in (("transformer", TRANSFORMER), ("lstm", LSTM)):
        for on in ([], switches[backbone].split()):
            stock, ours = start(backbone, sizes | dict.fromkeys(on, True))
            torch.testing.assert_close(*(model(source, lengths, source.flip(0))[0] for model in (ours, stock)))
            assert ours.reconstruction_decoder is not None


def test_another_size_or_dictionary_is_refused_with_the_difference(start, toy, tmp_path, caplog):
    def refusal(*args, **kwargs):
        with pytest.raises(InputError) as caught:
            start(*args, **kwargs)
        return str(caught.value)

    heads = TRANSFORMER | {"decoder_attention_heads": 2}
    assert "--decoder-attention-heads is 2 there and 4 here" in refusal("transformer", heads)
    assert "give --arch emmt_lstm" in refusal("lstm", LSTM, ours="transformer")
    assert "translates de to en" in refusal("lstm", LSTM, langs=("de", "en"))
    assert "keeps them apart" in refusal("lstm", LSTM, scheme="SS")
    assert "add decoder.layers.0.encoder_attn" in refusal("transformer", TRANSFORMER | {"no_cross_attention": True})
    larger = copy.deepcopy(start.dictionary)
    larger.add_symbol("more")
    assert "one of 101 symbols for en, and this corpus's has 100" in refusal("lstm", LSTM, dictionary=larger)

    other = shutil.copytree(toy / "bin", tmp_path / "data-bin")
    first, second, *rest = lines(other / "dict.de.txt")
    (other / "dict.de.txt").write_text("\n".join([second, first, *rest]), "utf-8")
    difference = f"line 1 of {other}/dict.de.txt is {second.split()[0]!r}, and here it is {first.split()[0]!r}"
    assert difference in refusal("lstm", LSTM, data="data-bin")
    start("lstm", LSTM, data="gone")
    assert "only the dictionaries' sizes could be compared" in caplog.text


def test_a_checkpoint_of_ours_gives_only_its_translator(build, trained):
    saved = load_checkpoint(trained / "checkpoint_last.pt")["model"]
    weights = build(init_from=str(trained / "checkpoint_last.pt")).get_model().state_dict()
    assert all(torch.equal(weights[name], saved[name]) for name in saved if name.startswith(("encoder.", "decoder.")))
    assert not torch.equal(weights["filler.projection.weight"], saved["filler.projection.weight"])
