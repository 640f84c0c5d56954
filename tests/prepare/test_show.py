import itertools
import re
from pathlib import Path

import pytest

from browser import open_page
from toys import CASES, contents, prepare_cases


def test_the_page_draws_boxes_and_degrades_the_source(emmt, tmp_path):
    corpus, page = prepare_cases(tmp_path), tmp_path / "page.html"
    command = f"emmt show {corpus} --images {CASES}/images -o {page}"
    assert "emmt ground" in emmt(command, 2)
    emmt(f"ground {corpus} --flickr30k-entities {CASES}/entities")
    emmt(command)
    html = page.read_text("utf-8")
    assert html.count('src="data:image/jpeg;base64,') == html.count("src=") == 4
    assert "left: 6.25%; top: 33.33%; width: 31.25%; height: 41.67%" in html
    text = " ".join(re.sub("<[^>]+>", "", html).split())
    assert "word a 1 1 lies next to a 2 2 . phrase 1 1 1 lies next to 2 2 2 ." in text
    assert "phrase 1 1 1 float over the meadow ." in text


def test_a_caption_stays_text(emmt, tmp_path):
    (tmp_path / "t.tsv").write_text('en\tde\timage\na <script>x()</script> dog" onclick="y\t<b>{{ 7 * 7 }}\t1.jpg\n')
    emmt("prepare c -s en -t de --train t.tsv --valid t.tsv --tokenizer none")
    emmt("ground c --no-boxes")
    emmt(f"show c --images {CASES}/images -o page.html")
    html = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;b&gt;{{ 7 * 7 }}" in html and "<script" not in html and 'onclick="' not in html


@pytest.fixture
def crowded(emmt, captions):
    """Boxes that coincide, nest and touch the picture's edges, and one that is smaller than its number."""
    captions(("1.jpg", "The woman's T-shirt, hat (red) & ring &amp; sky."), raw=True)
    boxes = ["woman,0,0,.6,1", "T-shirt,0,0,.6,1", "hat,0,0,.58,.3", "ring,.03,.03,.06,.07", "sky,0,0,1,1"]
    Path("b.csv").write_text("\n".join(["image,phrase,left,top,right,bottom", *(f"1,{box}" for box in boxes)]))
    emmt("ground c --boxes b.csv --spacy-model blank:en")
    return f"show c --images {CASES}/images -o"


def test_only_an_earlier_page_is_replaced(emmt, crowded):
    before = contents(".")
    for name in ("b.csv", "c/text/train.en"):
        assert "choose another name" in emmt(f"{crowded} {name}", 2)
    assert contents(".") == before
    emmt(f"{crowded} page.html")
    emmt(f"{crowded} page.html")


def test_numbers_hide_nothing_and_a_phrase_highlights_its_box(emmt, crowded):
    def overlap(a, b):
        return all(min(a[x] + a[w], b[x] + b[w]) - max(a[x], b[x]) > 0.5 for x, w in (("x", "width"), ("y", "height")))

    def lit():
        boxes = page.locator(".box").all()
        return sorted(box.inner_text() for box in boxes if box.evaluate("box => getComputedStyle(box).opacity") == "1")

    emmt(f"{crowded} page.html")
    with open_page(Path("page.html"), viewport={"width": 390, "height": 720}) as page:
        source, word = page.locator("dd").all_inner_texts()[:2]
        assert (source, word) == (
            "The woman1's T-shirt2, hat3 (red) & ring4 &amp; sky5.",
            "The 1's 2, 3 (red) & 4 &amp; 5.",
        )
        tags = [tag.bounding_box() for tag in page.locator(".box b").all()]
        ring = page.locator('.box[data-phrase="4"]')
        assert not any(overlap(*pair) for pair in itertools.combinations([*tags, ring.bounding_box()], 2))
        assert lit() == list("12345")
        page.locator("mark", has_text="hat").hover()
        assert lit() == ["3"]
        ring.hover()
        assert lit() == ["4"]
        page.mouse.move(0, 0)
        page.keyboard.press("Tab")
        assert lit() == ["1"]
