"""The quicker copying and reading of omegaconf's nodes changes no setting."""

import copy
import re

from hypothesis import given
from hypothesis import strategies as st
from omegaconf import DictConfig, OmegaConf

from fairseq_emmt.compat.configs import _stock_read, speed_up

from commands import attempt


def test_fairseq_composes_the_same_configuration_with_and_without_the_patch(tmp_path):
    # The configuration is logged just before the missing data stops the command.
    command = "fairseq-train nowhere --arch transformer --optimizer adam --lr 0.3 --max-tokens 9 --update-freq 2"
    logs = (attempt(command + plugin, cwd=tmp_path).log for plugin in ("", " --user-dir fairseq_emmt"))
    stock, ours = (re.search(r"\{'_name': None, 'common'.*", log)[0] for log in logs)
    assert "'lr': [0.3]" in stock and ours.replace("'fairseq_emmt'", "None") == stock


def test_a_copy_is_independent_and_still_resolves_references():
    speed_up()
    whole = OmegaConf.create({"seed": 1, "task": {"seed": "${seed}", "sizes": [1, {"seed": "${seed}"}]}})
    part, other = copy.deepcopy(whole.task), copy.deepcopy(whole)
    assert part._get_parent() is whole
    part.sizes[0] = other.seed = 2
    assert (whole.task.sizes[0], whole.task.seed, part.seed, other.task.sizes[1].seed) == (1, 1, 1, 2)


KEYS = st.sampled_from("abc")
LEAVES = st.sampled_from([0, 3, 0.5, False, True, None, "", "text", "???", "${seed}", "x${seed}", "${absent}"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=4)


@given(st.dictionaries(KEYS, VALUES), st.booleans())
def test_reading_gives_what_omegaconf_s_own_does(values, struct):
    def outcomes():
        for key in "abc":
            for read in (config.__getattr__, config.__getitem__, lambda key: config.get(key, "default")):
                try:
                    yield type(value := read(key)), repr(value)
                except Exception as error:
                    yield type(error)

    config = OmegaConf.create({"seed": 7, **values})
    OmegaConf.set_struct(config, struct)
    DictConfig._get_impl = _stock_read
    stock = list(outcomes())
    speed_up()
    assert list(outcomes()) == stock
