import functools

import pytest


@pytest.fixture(scope="session")
def prepared(public, scenes, toy, tmp_path_factory):
    """A function from a family's name to the drawn scenes in its subwords, with entities and features."""
    from fairseq_emmt.prepare.text import prepare

    from commands import run
    from toys import add_telling_features

    @functools.cache
    def prepared(name):
        data = {"train": scenes / "train", "valid": scenes / "valid", "tests": {"test": scenes / "test"}}
        root = prepare(tmp_path_factory.mktemp("corpus") / name, "en", "de", **data, pretrained=str(public(name))).root
        if name in ("t5", "mbart"):
            run(f"emmt ground {root} --flickr30k-entities {scenes}/entities")
            add_telling_features(root)
        return root

    return prepared
