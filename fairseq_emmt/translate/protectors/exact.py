"""Spans that come out byte for byte: placeholders, addresses, codes, symbols, and words that a model cannot read."""

from collections.abc import Callable, Iterator

import regex

from fairseq_emmt.formats.markup import OBJECT, TAG
from fairseq_emmt.formats.words import UNSPACED
from fairseq_emmt.translate.casing import case_of
from fairseq_emmt.translate.protectors.numbers import PREFIX
from fairseq_emmt.translate.protectors.spans import TAKEN, Span

_APART = f"{TAG}{TAKEN}"
_ALNUM = r"[\p{Latin}\d_]"  # not `\w`, since Chinese sets no space round a code


def _braces(depth: int) -> str:
    """The pattern of a pair of braces, with others inside. A recursive one would take for ever over "{{{{"."""
    return rf"\{{(?:[^{{}}{_APART}]++{f'|{_braces(depth - 1)}' if depth else ''})*+\}}"


# These take their arguments, or open and close, by position.
_POSITIONAL = [
    r"(?<![\d%])%[-+0#]?(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?(?:hh?|ll?|[zjtL])?[diouxXeEfFgGcsrp@](?![a-z]{2})",
    r"\{(?:![rsa])?(?::[^{}\s]{0,20})?\}",
    rf"[{{<]%(?!=)(?:(?![{{<]%)[^{_APART}]){{0,2000}}?%[}}>]",  # Jinja, Liquid and ERB statements
    rf"\{{\{{\s*(?:[#/^]|else\b|end\b|if\b|range\b)[^{{}}{_APART}]{{0,500}}\}}\}}",  # Mustache, Handlebars and Go
    rf"</?[\w:.-]{{1,40}}(?: [\w:-]+=[^<>{_APART}]{{0,500}})? ?/?>|\[/?(?:b|i|u|url|color)(?:=[^\]\s{_APART}]*)?\]",
]
_NAMED = [
    rf"[$#%@]?{_braces(6)}",  # Python, ICU, shells and most templates
    r"%(?:\(\w+\)|<\w+>|\d{1,2}\$)[-+0#]?\d*(?:\.\d+)?(?:ll?)?[A-Za-z@]",
    rf"<%=(?:(?!<%)[^{_APART}]){{0,2000}}?%>|\*\|[\w:]+\|\*|\[\[[\w. ]+\]\]|`[^`\n{_APART}]{{1,500}}`",
    r"(?<![\d%])%[A-Za-z_]\w{0,40}%|(?<![\w%])%L?\d{1,2}(?![\d%])|%%|\\[nrt]",
    rf"(?<!{_ALNUM}|[:$])[$:][A-Za-z_]\w+(?:\.\w+)*+(?:\([\w., ]*\))?",
    rf"(?:(?<!{_ALNUM}){_ALNUM}{{1,2}})?(?:{OBJECT}{_ALNUM}*+)++",  # as in H<sub>2</sub>O
]
_IN_A_URL = rf"[^\s<>\"“”«»()\[\]{_APART}{OBJECT}\u3000-\u303f\uff00-\uffef]"
_URL_REST = rf"(?:{_IN_A_URL}|\({_IN_A_URL}*+\)|\[{_IN_A_URL}*+\])*(?<![.,;:!?'’])"
_ENDINGS = """com org net edu gov info biz io co ai app dev shop eu uk de at ch fr es it nl be pl ru cn jp br au ca us
    tv jpe?g png gif webp svg tiff? heic pdf docx? xlsx? pptx? csv tsv txt md html? xml json ya?ml toml ini cfg log zip
    tar gz mp[34] wav mov avi exe py js css sh"""
_ENDING = "|".join([*_ENDINGS.split(), *_ENDINGS.upper().split()])  # but not "a dog.It runs"
_ADDRESSES = [
    rf"(?<!{_ALNUM})(?:(?i:[a-z]{{2,12}}://|www\.|mailto:|tel:)){_URL_REST}",
    rf"(?<![\w.+-])[\w.+-]{{1,64}}@[\w-]+(?:\.[\w-]+)+|(?<!{_ALNUM}|&)[#@]\w+(?:\.\w+)*+",
    rf"(?<!{_ALNUM}|[./~-])(?:[A-Z]:\\|~/|\.{{0,2}}/(?=[\w.-]+[/.]\w)){_URL_REST}",
    rf"(?<!{_ALNUM}|[./-])(?:(?:{_ALNUM}|-)++[./]){{1,12}}(?<=\.)(?:{_ENDING})"
    rf"(?!{_ALNUM})(?::\d+)?(?:/{_URL_REST})?",
]
_CHOICE = regex.compile(r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,")

_TAIL = rf"(?:[-/.:](?:{_ALNUM}*\d{_ALNUM}*+|[A-Z]{{1,4}}(?!{_ALNUM}))|,\d{_ALNUM}*+)*+"
_PREFIX = r"(?:[A-Z]{1,8}-|(?!(?i:mid|pre|top|post|over|sub)-)[A-Za-z]{1,4}-(?=\d))"
_CODES = [
    # B52, XK-4471, ab-200 and snake_case, but not mid-1980s or under-18
    rf"(?:{_PREFIX}+\d|{_PREFIX}*(?:[A-Za-z]++\d|_*+[A-Za-z\d]++_++[A-Za-z\d])){_ALNUM}*+{_TAIL}",
    r"(?<![.,])\d++(?:\^-?\d++|[⁰¹²³⁴-⁹⁻]++)",
    r"802\.\d\d?[a-z]{1,2}\b",  # a standard of networks, and no weight in grams
    r"(?:\+\d{1,3}[ -]?(?:\(\d+\) ?)?|\(\d{3}\) ?)\d{2,}(?:[ -]\d{2,})++|\+\d{7,}",  # telephone numbers
    rf"(?<![.,:]|\d[\s'’])(?:0\d{_ALNUM}*+(?![.,:]\d)|\d++(?:-\d++){{2,}}|\d++-[A-Z]{{1,3}}(?!\p{{Latin}}|-\p{{Latin}})){_TAIL}",
]
_SYMBOL = r"[\p{S}\p{No}\p{Co}\p{Emoji_Presentation}†‡•]"


class Patterns:
    """Whatever matches a pattern. Most texts lack its `sign`, which is far quicker to look for."""

    def __init__(self, pattern: str, sign: str, decorative: bool = False) -> None:
        self._pattern, self._sign, self._decorative = regex.compile(pattern), regex.compile(sign), decorative

    def find(self, text: str) -> Iterator[Span]:
        for match in self._pattern.finditer(text) if self._sign.search(text) else ():
            yield Span(match.start(), match.end(), "exact", decorative=self._decorative)


class Literals:
    """Placeholders and addresses. They are one protector, since either may hold the other."""

    _MAYBE = regex.compile(rf"[%{{<\[$:@#`*\\/{OBJECT}]|\.\w")
    _PATTERN = regex.compile("|".join([*_ADDRESSES, f"(?P<positional>{'|'.join(_POSITIONAL)})", *_NAMED]))

    def find(self, text: str) -> Iterator[Span]:
        for match in self._PATTERN.finditer(text) if self._MAYBE.search(text) else ():
            # ICU's choices hold words, and how many forms they need depends on the language.
            flag = "untranslated" if _CHOICE.match(match[0]) else ""
            yield Span(
                match.start(),
                match.end(),
                "exact",
                readable=False,
                sequence=match["positional"] and "arguments",
                flag=flag,
            )


CODES = Patterns(rf"(?<!{_ALNUM})(?!{PREFIX}\d+[.,]\d)(?=[\w+(-]{{0,40}}[\d_])(?:{'|'.join(_CODES)})", sign=r"[\d_]")
OTHER_DIGITS = Patterns(rf"(?<!{_ALNUM})\p{{Latin}}*+\d{_ALNUM}*+(?:[-/.:,]\d{_ALNUM}*+)*+", r"\d")
SYMBOLS = Patterns(
    rf"(?![`´^]){_SYMBOL}(?:{_SYMBOL}|[\u200d\ufe0f\u20e3\U000e0020-\U000e007f])*+",
    sign=r"[^A-Za-z ,.]",
    decorative=True,
)


class Unreadable:
    """Words and marks with a character that the model has never seen."""

    _WORD = regex.compile(rf"[\w--{UNSPACED}]+|[^\s{_APART}]", regex.V1)

    def __init__(self, can_read: Callable[[str], bool]) -> None:
        self._can_read = can_read

    def find(self, text: str) -> Iterator[Span]:
        if not self._can_read(text.replace(TAG, "").replace(TAKEN, "")):
            marked = self._WORD.sub(lambda word: (" " if self._can_read(word[0]) else "x") * len(word[0]), text)
            for run in regex.finditer("x+", marked):
                yield Span(run.start(), run.end(), "foreign", readable=False)


class Names:
    """Capitalised words inside a sentence that a small model knows only in pieces, and would garble."""

    _NAME = regex.compile(rf"(?<=[\p{{L}},]{TAG}* {TAG}*)(\p{{Lu}}\p{{L}}[\p{{L}}-]*)(?: (?1))*")

    def __init__(self, language: str, pieces: Callable[[str], int]) -> None:
        self._language, self._pieces = language, pieces

    def find(self, text: str) -> Iterator[Span]:
        for stretch in regex.finditer(r"[^.!?\t\n]+", text) if self._NAME.search(text) else ():
            if case_of(stretch[0], self._language) == "plain":
                for match in self._NAME.finditer(text, *stretch.span()):
                    if self._pieces(match[0]) > 1 + match[0].count(" "):
                        yield Span(match.start(), match.end(), "exact", readable=False)
