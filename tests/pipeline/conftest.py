import pytest

from toys import lines


@pytest.fixture(scope="session")
def write_table(scenes):
    """A function that writes the first `count` pairs of a split of the scenes as a table, and returns its path."""

    def write(path, split="train", count=160, header="en,de,image"):
        rows = zip(*(lines(scenes / f"{split}.{suffix}")[:count] for suffix in ("en", "de", "images")), strict=True)
        path.write_text("\n".join([header, *map(",".join, rows), ""]), "utf-8")
        return path

    return write
