import shutil

import numpy as np
import pytest

from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.prepare.features.arrays import import_array

from toys import WORDS


@pytest.fixture(scope="session")
def pictured(toy, tmp_path_factory):
    """The toy corpus with `global` and `grid` features that say which words a caption has. Never change it."""
    folder = tmp_path_factory.mktemp("pictured")
    corpus = Corpus.open(shutil.copytree(toy, folder / "corpus"))
    for split in corpus.splits:
        vectors = np.array([[word in caption for word in WORDS] for caption in corpus.sentences(split, "en")], "f4")
        for array in (vectors, vectors[:, :, None, None] * np.arange(1, 5, dtype="f4").reshape(2, 2)):
            np.save(folder / "array.npy", array)
            import_array(corpus.root, folder / "array.npy", split)
    return corpus.root


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    """The folder of a tiny Vision Transformer with random weights."""
    import transformers

    folder = tmp_path_factory.mktemp("vit")
    # With a smaller width or larger patches, the features lose the colour of about one drawn shape in three.
    sizes = {"hidden_size": 64, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    config = transformers.ViTConfig(**sizes, image_size=32, patch_size=2, num_labels=7, initializer_range=0.2)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder
