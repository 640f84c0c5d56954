import re

from commands import refused, run
from toys import CASES, prepare_cases


def test_the_page_draws_boxes_and_degrades_the_source(tmp_path):
    corpus, page = prepare_cases(tmp_path), tmp_path / "page.html"
    command = f"emmt show {corpus} --images {CASES}/images -o {page}"
    assert "emmt ground" in refused(command)
    run(f"emmt ground {corpus} --flickr30k-entities {CASES}/entities")
    run(command)
    html = page.read_text("utf-8")
    assert html.count('src="data:image/jpeg;base64,') == html.count("src=") == 4
    assert "left: 6.25%; top: 33.33%; width: 31.25%; height: 41.67%" in html
    text = " ".join(re.sub("<[^>]+>", "", html).split())
    assert "word a 1 1 lies next to a 2 2 . phrase 1 1 1 lies next to 2 2 2 ." in text
    assert "phrase 1 1 1 float over the meadow ." in text


def test_a_caption_stays_text(tmp_path):
    (tmp_path / "t.tsv").write_text('en\tde\timage\na <script>x()</script> dog" onclick="y\t<b>{{ 7 * 7 }}\t1.jpg\n')
    run("emmt prepare c -s en -t de --train t.tsv --valid t.tsv --tokenizer none", cwd=tmp_path)
    run("emmt ground c --no-boxes", cwd=tmp_path)
    run(f"emmt show c --images {CASES}/images -o page.html", cwd=tmp_path)
    html = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;b&gt;{{ 7 * 7 }}" in html and "<script" not in html and 'onclick="' not in html
