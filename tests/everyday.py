"""Seeded lines of everyday English, each with a check of its German translation that shares no code with the product.

python tests/everyday.py MODEL [LINES]    prints how many of each kind a model gets right, and the wrong ones
"""

import random
import re
import sys
from collections import Counter, namedtuple
from html.parser import HTMLParser

from fairseq_emmt import Translator
from fairseq_emmt.translate.requests import Request

# `word` is the pattern of what a tag must be round, if the translation has that at all.
Line = namedtuple("Line", "kind text is_right word", defaults=[None])

PEOPLE = ["A man", "A woman", "A boy", "A girl", "An old man", "A young woman", "A child", "A worker"]
COLOURS = {"red": "rot", "blue": "blau", "green": "grün", "black": "schwarz", "yellow": "gelb", "white": "weiß"}
THINGS = {"jacket": "Jacke", "bicycle": "Fahrrad", "hat": "Hut", "ball": "Ball", "book": "Buch", "dress": "Kleid"}
PLACES = {"on the beach": "Strand", "in the park": "Park", "in the snow": "Schnee", "on the street": "Straße"}
WORDS = "ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf".split()
MONTHS = {"January": "Jan", "March": "März", "June": "Jun", "October": "Okt", "December": "Dez"}
UNITS = {"feet": "Fuß|Füße|ft", "inches": "Zoll", "miles": "Meile", "meters": "Meter|m\\b", "cm": "cm|Zentimeter"}
WEIGHTS = {"kg": "kg|Kilo", "pounds": "Pfund", "ounces": "Unze", "g": "g\\b|Gramm", "lbs": "lbs?|Pfund"}
START, END = r"(?<![\d.,:])", r"(?![.,:]?\d)"


def literal(rng):
    name, number = rng.choice(["name", "count", "user", "item_id", "total"]), rng.randint(10, 9999)
    forms = f"""https://example.org/wiki/Bank_({name}) www.example.com/{name}?id={number}&p=2 {name}@example.com
        shop{number}.example.com IMG_{number}.jpg {name}.pdf docs/{name}.md /usr/share/{name} C:\\Users\\{name}.txt
        XK-{number} ab-{number} B{number} 00{number} #{name} @{name} {name}_list 1.{number}.3 %({name})s %s %d %1$s %.2f
        %@ {{{name}}} {{0}} {{}} {{{name}:>8.2f}} {{{{customer.{name}}}}} ${{{name}}} ${name} %{{{name}}} 東京 🙂"""
    spaced = [f"{{{{ {name} | upcase }}}}", f"<%= {name} %>", f"{{{name}, number, integer}}", f"+1 555-010-{number:04}"]
    return rng.choice([*forms.split(), *spaced])


def exact(rng):
    spans = [literal(rng) for _ in range(rng.choice([1, 1, 1, 2, 2, 3, 6, 12]))]
    frames = {
        1: ["{p} holds a sign that says {}.", "We sent the photo to {}.", "Hello {}, your order is here.", "See {}"],
        2: ["{p} shows {} to {}.", "We sent {} photos to {}.", "{} is next to {} in the list."],
        3: ["Send {} to {} and keep {}.", "Hello {}, {} has {} new photos."],
    }
    joins = ["Send", "to", "and", "with", "or", "for", "and", "from", "near", "or", "in", "behind"]
    frame = rng.choice(frames.get(len(spans), [" ".join(f"{word} {{}}" for word in joins[: len(spans)]) + "."]))
    text = frame.format(*spans, p=rng.choice(PEOPLE))
    return Line("exact", text, lambda output: all(output.count(span) == text.count(span) for span in spans))


def number(value):
    """The pattern of a number in German."""
    whole, _, fraction = f"{value:,}".partition(".")
    digits = whole.replace(",", "[. \xa0]?") + (f",{fraction.rstrip('0')}0*" if fraction.strip("0") else "(,00?)?")
    return f"({START}{digits}{END}" + (f"|(?i:{WORDS[int(value) - 1]}))" if value in range(1, 13) else ")")


def value(rng):
    person, low, hour, day = rng.choice(PEOPLE), rng.randint(2, 40), rng.randint(1, 11), rng.randint(13, 28)
    high, large, part = low + rng.randint(1, 40), rng.randint(1001, 99_999), rng.randint(101, 999) / 100
    (unit, its), (weight, own), (month, name) = (rng.choice([*one.items()]) for one in (UNITS, WEIGHTS, MONTHS))
    year, minute, price = rng.randint(1950, 2030), rng.choice([15, 30, 45]), rng.randint(100, 250_000) + 0.25
    evening = rf"{START}({hour + 12}(?:[:.]00)?{END}|{hour}(?:[:.]00)? Uhr (am )?(?i:nachmittag|abend|nacht))"
    text, pattern = rng.choice(
        [
            (f"The shop closes at {hour} pm.", evening),
            (f"{person} comes home at {hour} p.m. on Friday.", evening),
            (f"The game starts at {hour}:{minute} am.", rf"{START}0?{hour}[:.]{minute}(?! Uhr (abends|nachmittags))"),
            (f"The park is open from 9 am to {hour}:{minute} pm.", rf"{START}0?9\b.*{hour + 12}[:.]{minute}"),
            (f"About {large:,} people stand on the square.", number(large)),
            (f"{person} holds {low} balls.", number(low)),
            (f"Children from {low} to {high} years play in the garden.", rf"{number(low)}\D+{number(high)}"),
            (f"The box holds {low}-{high} books.", rf"{number(low)}\D+{number(high)}"),
            (f"A table with {low} legs and {low} chairs.", rf"{number(low)}\D+{number(low)}"),
            (f"The picture is {low}x{high} cm.", rf"{low} ?[x×] ?{high} ?cm"),
            (f"{person} climbs a wall that is {low} {unit} high.", f"{number(low)}[ -]?({its})"),
            (f"The bag weighs {part:g} {weight}.", f"{number(part)}[ -]?({own})"),
            (f"The bag weighs < {low} kg.", f"< ?{low} kg"),
            (f"The wire is .{low + 10} inches thick.", f"0{number((low + 10) / 100)[len(START) + 2 : -1]}[ -]Zoll"),
            (f"A thermometer shows {rng.choice('-−')}{low} degrees.", f"([−–-]|minus ){low} ?(Grad|°)"),
            (f"The jacket costs ${price:,.2f}.", rf"{number(price)} ?(\$|(US-)?Dollar)|\$ ?{number(price)}"),
            (f"A blue vase for €{low}.99", f"{low},99 ?(€|Euro?)|€ ?{low},99"),
            (f"The city spends ${low} million on parks.", rf"{low} Millionen (\$|(US-)?Dollar)|\$ ?{low} Millionen"),
            (f"The dress is {part * 10:.1f}% cotton.", f"{number(round(part * 10, 1))} ?(%|Prozent)"),
            (f"{person} was born on {month} {day}, {year}.", rf"{day}\. {name}\w*\.? {year}"),
            (f"The photo was taken on 3/{day}/{year}.", rf"{day}\.(0?3\.| März ){year}"),
            (f"{person} built the house in {year}.", f"{START}{year}{END}"),
        ]
    )

    def is_right(output):
        """A number too many is wrong as well."""
        numbers = [
            len(re.findall(r"\d+(?:[.,:\xa0]\d+)*", re.sub(r"(?<=\d) (?=\d{3}\b)", "", one))) for one in (text, output)
        ]
        return bool(re.search(pattern, output)) and numbers[1] <= numbers[0] + text.count("/")

    return Line("values", text, is_right)


class Structure(HTMLParser):
    """Each element with the path to it, each entity, and what must be left alone."""

    def __init__(self, text):
        super().__init__(convert_charrefs=False)
        self.path, self.found = [], Counter()
        self.feed(text)
        self.found["unclosed", *self.path] += 1

    def handle_starttag(self, tag, attrs):
        self.found[(*self.path, self.get_starttag_text())] += 1
        self.path += [] if tag in ("br", "img") else [self.get_starttag_text()]

    def handle_endtag(self, tag):
        self.found["closes", tag, *self.path[-1:]] += 1
        del self.path[-1:]

    def handle_entityref(self, name):
        self.found[name] += 1

    def handle_data(self, data):
        if any(re.match("<code|<script|.*translate=", tag) for tag in self.path):
            self.found["alone", data] += 1


def markup(rng):
    (colour, farbe), (thing, ding), (place, ort) = (rng.choice([*one.items()]) for one in (COLOURS, THINGS, PLACES))
    person, verb = rng.choice(PEOPLE), rng.choice(["with a", "holds a", "looks at a"])
    tag = rng.choice(["b", "strong", "em", 'span class="x y"', 'a href="/books?id=3&amp;p=2"'])
    opening, closing = f"<{tag}>", f"</{tag.split()[0]}>"
    text, word = rng.choice(
        [
            (f"{person} {verb} {opening}{colour}{closing} {thing} {place}.", rf"{farbe}\w*"),
            (f"{person} {verb} {colour} {opening}{thing}{closing} {place}.", rf"\w*(?i:{ding})\w*"),
            (f"{person} {verb} {opening}{colour} {thing}{closing} {place}.", rf"(ein\w* )?{farbe}\w* {ding}\w*"),
            (f"<p>{person} {verb} {thing} {opening}{place}{closing}.</p>", rf"(\w+ )?(\w+ )?{ort}"),
            (f"{person} {verb} {opening}<i>{colour}</i> {thing}{closing}.<br>A dog runs {place}.", None),
            (f"<ul>\n  <li>A {colour} {thing}</li>\n  <li>Weighs &lt; 300&nbsp;g</li>\n</ul>", None),
            (f"<p>{person} types <code>{thing} --{colour}</code> {place}.</p><script>a < b</script>", None),
            (f'{person} {verb} <span translate="no">{colour} {thing}</span> &amp; a dog.', None),
            (f'<img src="a.jpg" alt="{thing}"> {person} {verb} {opening}{colour} {thing}. A dog{closing} runs.', None),
            (f"{person} {verb} {opening}{colour} {thing}", None),
        ]
    )
    word = word and (word, f"{re.escape(opening)}{word}{closing}")
    return Line("markup", text, lambda output: Structure(output).found == Structure(text).found, word)


def spacing(rng):
    gaps = [rng.choice(["\t", "\n", "\n\n", " \t ", "\r\n", "  \n  "]) for _ in range(rng.randint(0, 2))]
    ends = [rng.choice(["", " ", "  ", "\t", "\n"]) for _ in range(2)]
    parts = (f"{rng.choice(PEOPLE)} sits {rng.choice([*PLACES])}{rng.choice(['.', ''])}{gap}" for gap in [*gaps, ""])
    text, shape = f"{ends[0]}{''.join(parts)}{ends[1]}", re.compile(r"\S+(?: \S+)*")
    return Line("spacing", text, lambda output: shape.sub("x", output) == shape.sub("x", text))


def case(rng):
    (colour, farbe), (thing, ding), person = (
        rng.choice([*COLOURS.items()]),
        rng.choice([*THINGS.items()]),
        rng.choice(PEOPLE),
    )
    text, pattern = rng.choice(
        [
            (f"{person} with a {colour} {thing}".upper(), rf"^(?!.*[a-z]).*{farbe.upper()}\w* \w*{ding.upper()}$"),
            (f"{person} with a {colour} {thing}".title(), rf"^[A-Z].* {farbe}\w* {ding}$"),
            (f"{colour} {thing}".title(), rf"^(Eine? )?(?i:{farbe}\w* ?{ding})$"),
            (rng.choice([thing, thing.title()]), rf"^(Eine? )?(?i:{ding})$"),
        ]
    )
    return Line("case", text, lambda output: bool(re.search(pattern, output)))


def generate(count, seed=1):
    rng, kinds = random.Random(seed), [exact, value, markup, exact, value, spacing, exact, value, markup, case]
    return [kinds[number % len(kinds)](rng) for number in range(count)]


def main(model, count="2400"):
    lines, right, total, flagged = generate(int(count)), Counter(), Counter(), Counter()
    for line, result in zip(lines, Translator.load(model).run(Request(line.text) for line in lines), strict=True):
        output, checks = result.translation, {line.kind: line.is_right(result.translation)}
        if line.word and re.search(line.word[0], re.sub("<.*?>", "", output)):
            checks["tag round its words"] = bool(re.search(line.word[1], output))
        for kind, passed in checks.items():
            right[kind], total[kind] = right[kind] + passed, total[kind] + 1
            flagged[kind] += bool({"lost", "markup", "order", "number"} & {*result.flags})
            if not passed:
                print(kind, repr(line.text), repr(output), *result.flags, sep="\t", file=sys.stderr)
    for kind, count in total.items():
        print(
            f"{kind}: {right[kind]} of {count} right ({right[kind] / count:.1%}); {flagged[kind]} with a span flagged"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
