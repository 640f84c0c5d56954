"""The user's language codes find the model's own, and never another language or script."""

from types import SimpleNamespace

import pytest
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as MBART
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART50
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB

from fairseq_emmt.errors import InputError
from fairseq_emmt.pretrained.languages import frames
from fairseq_emmt.pretrained.public import PublicModel


def pairs(text):
    return dict(pair.split(":") for pair in text.split())


# The usual code of each of NLLB's languages that another family has too, by ISO 639.
USUAL = pairs("""
    afr:af amh:am arb:ar ast:ast azj:az bak:ba bel:be bul:bg ben:bn bos:bs cat:ca ceb:ceb ces:cs cym:cy dan:da deu:de
    ell:el eng:en spa:es est:et pes:fa prs:fa fuv:ff fin:fi fra:fr gle:ga gla:gd glg:gl guj:gu hau:ha heb:he hin:hi
    hrv:hr hat:ht hun:hu hye:hy ind:id ibo:ig ilo:ilo isl:is ita:it jpn:ja jav:jv kat:ka kaz:kk khm:km kan:kn kor:ko
    ltz:lb lug:lg lin:ln lao:lo lit:lt lvs:lv plt:mg mkd:mk mal:ml khk:mn mar:mr zsm:ms mya:my npi:ne nld:nl nob:no
    nso:ns oci:oc ory:or pan:pa pol:pl pbt:ps por:pt ron:ro rus:ru snd:sd sin:si slk:sk slv:sl som:so als:sq srp:sr
    ssw:ss sun:su swe:sv swh:sw tam:ta tel:te tha:th tgl:tl tsn:tn tur:tr ukr:uk urd:ur uzn:uz vie:vi wol:wo xho:xh
    ydd:yi yor:yo zho:zh zul:zu
""")
TAGS = {
    "m2m100": {code: f"__{code}__" for code in M2M["m2m100"]},
    "mbart": {tag[:2]: tag for tag in MBART},
    "mbart50": {tag[:2]: tag for tag in MBART50},
    "nllb": {USUAL[tag[:3]]: tag for tag in NLLB if tag[:3] in USUAL and tag not in ("prs_Arab", "zho_Hant")},
}


def tag_of(model, lang):
    try:
        return frames("it", model.config, model.tokenizer, [lang])[0]["start"][-1]
    except InputError:
        return None


@pytest.mark.parametrize("family", TAGS)
def test_every_code_of_every_family_finds_its_language_or_is_refused(public, family):
    model, tags = PublicModel(str(public(family))), TAGS[family]
    expected = {code: tags.get(code) for codes in TAGS.values() for code in codes}
    expected |= {tag: tags.get(tag[:2]) for tag in MBART50}
    for tag in NLLB:
        expected[tag] = tag if family == "nllb" else None if tag == "zho_Hant" else tags.get(USUAL.get(tag[:3]))
    assert {lang: tag_of(model, lang) for lang in expected} == expected


def test_regions_scripts_and_older_codes(public):
    model = PublicModel(str(public("nllb")))
    expected = pairs("""
        pt_BR:por_Latn pt-PT:por_Latn zh_TW:zho_Hant zh_HK:zho_Hant zh-Hans:zho_Hans cmn:zho_Hans DE:deu_Latn
        de_CH:deu_Latn iw:heb_Hebr fil:tgl_Latn nb:nob_Latn nn:nno_Latn fa_AF:prs_Arab yue:yue_Hant acm:acm_Arab
        ks:kas_Arab ks_Deva:kas_Deva ak:aka_Latn tw:twi_Latn ku:kmr_Latn qu:quy_Latn
    """) | dict.fromkeys("sr_Latn sh gsw nds yue_Hans az_Cyrl pa_PK hi_Latn tlh klingon und".split())
    assert {lang: tag_of(model, lang) for lang in expected} == expected


def prefix(kind, sides, tags, langs):
    """What a model with these tags puts before a source, or None if it refuses the languages."""
    tokenizer = SimpleNamespace(get_vocab=lambda: tags, tokenize=str.split, pad_token="<pad>")
    tokenizer.source_lang, tokenizer.target_lang = sides
    try:
        return "".join(frames("it", SimpleNamespace(model_type=kind), tokenizer, langs)[0]["before"])
    except InputError:
        return None


@pytest.mark.parametrize(
    ("target", "codes", "found", "refused"),
    [
        ("pt", "por pob", "pt:por pt_PT:por pt_BR:pob pt-br:pob", "gl es"),
        ("zho", "cmn cmn_Hans cmn_Hant yue_Hans yue_Hant lzh", "zh:cmn_Hans zh_TW:cmn_Hant yue:yue_Hant", "ja zh_Latn"),
        ("ROMANCE", "fr fr_BE es es_MX pt pt_br pt_BR pt_PT", "fra:fr fr_CA:fr es-MX:es_MX pt-BR:pt_BR", "ca de"),
        ("zls", "bos_Latn hrv srp_Cyrl srp_Latn slv", "bs:bos_Latn hr:hrv sr:srp_Cyrl sr_Latn:srp_Latn", "bs_Cyrl sk"),
        (None, "zh zh_Hant zh_Latn sr sh no nn fil gsw fr fr_CA", "zh_TW:zh_Hant sr_Latn:sh nb:no tl:fil", "de Latn"),
    ],
)
def test_the_target_tags_of_marian_and_madlad(target, codes, found, refused):
    kind, form = ("marian", ">>{}<<") if target else ("t5", "<2{}>")
    tags = [*map(form.format, codes.split()), "<2Latn>"]
    expected = {lang: form.format(code) for lang, code in (pairs(found) | {c: c for c in codes.split()}).items()}
    expected |= dict.fromkeys(refused.split())
    assert {lang: prefix(kind, ("en", target), tags, ("en", lang)) for lang in expected} == expected


@pytest.mark.parametrize(
    ("sides", "taken", "refused"),
    [
        (("en", "de"), "en:de eng_Latn:de_AT", "de:en en:gsw en:lb fr:de"),
        (("ceb", "bcl"), "ceb:bcl", "tl:bcl ceb:de"),
        (("zho", "eng"), "zh:en zh_TW:en yue:en", "ja:en"),
        (("hbs", "zho"), "hr:zh sr_Latn:zh", "sl:zh hr:zh_TW"),
        (("cat+oci+spa", "en"), "es:en ca:en", "pt:en"),
        (("roa", "en"), "pt:en", "pt:de"),
        ((None, None), "pt:de", ""),
    ],
)
def test_a_marian_model_without_tags_takes_its_own_pair(sides, taken, refused):
    expected = dict.fromkeys(taken.split(), "") | dict.fromkeys(refused.split())
    assert {pair: prefix("marian", sides, [], pair.split(":")) for pair in expected} == expected


@pytest.mark.parametrize(
    ("family", "langs", "expected"),
    [
        ("t5", ("de", "en"), "translates en to de, not de to en"),
        ("marian", ("fr", "de"), "translates eng to gmw, not fr to de"),
        ("marian", ("en", "sv"), "does not have the language sv; it has deu, nld"),
        ("nllb", ("en", "sr_Latn"), "in another script; if that suits, name it as srp_Cyrl"),
    ],
)
def test_a_refusal_says_what_the_model_has(public, family, langs, expected):
    with pytest.raises(InputError, match=expected):
        PublicModel(str(public(family))).tokenizers(langs)
