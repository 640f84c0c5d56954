"""The quicker copying of omegaconf's nodes changes no setting."""

import copy
import re

from omegaconf import OmegaConf

from fairseq_emmt.compat.configs import copy_nodes_without_parents

from commands import attempt


def test_fairseq_composes_the_same_configuration_with_and_without_the_patch(tmp_path):
    # The configuration is logged just before the missing data stops the command.
    command = "fairseq-train nowhere --arch transformer --optimizer adam --lr 0.3 --max-tokens 9 --update-freq 2"
    logs = (attempt(command + plugin, cwd=tmp_path).log for plugin in ("", " --user-dir fairseq_emmt"))
    stock, ours = (re.search(r"\{'_name': None, 'common'.*", log)[0] for log in logs)
    assert "'lr': [0.3]" in stock and ours.replace("'fairseq_emmt'", "None") == stock


def test_a_copy_is_independent_and_still_resolves_references():
    copy_nodes_without_parents()
    whole = OmegaConf.create({"seed": 1, "task": {"seed": "${seed}", "sizes": [1, {"seed": "${seed}"}]}})
    part, other = copy.deepcopy(whole.task), copy.deepcopy(whole)
    assert part._get_parent() is whole
    part.sizes[0] = other.seed = 2
    assert (whole.task.sizes[0], whole.task.seed, part.seed, other.task.sizes[1].seed) == (1, 1, 1, 2)
