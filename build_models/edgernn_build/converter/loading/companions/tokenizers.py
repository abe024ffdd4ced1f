"""Turn the legacy Keras Tokenizer, or a bare vocabulary, into rules that give exactly the same ids."""

import re
import string
from dataclasses import dataclass, replace
from typing import Any

from edgernn.features.tokenizer import Rules, Side
from edgernn_build.converter.loading.companions.contents import Source, Text, only_one, parse_json, reading
from edgernn_build.converter.loading.companions.id_tables import read_text_table
from edgernn_build.converter.loading.companions.numbering import as_text, bundled_lists, read_entries
from edgernn_build.converter.loading.companions.scaler_statistics import has_statistics
from edgernn_build.converter.loading.companions.stand_ins import Saved

_REMEDY = "pass a pickled Tokenizer, the text of Tokenizer.to_json(), or a vocabulary as JSON, a pickle or CSV"
_LEGACY_FILTERS = string.punctuation.replace("'", "") + "\t\n"
_TOKEN_AND_ID = re.compile(r"\S+ +\d+|\d+ +\S+")  # a line of a space-separated table
_SPECIAL_TOKEN = re.compile(r"[<\[]/?\w+[>\]]|__\w+__|-(OOV|UNK|PAD)-|OOV|UNK|UNKNOWN|PAD|ENDPAD|")


@dataclass(frozen=True)
class TextSettings:
    """What a tokenizer file does not record."""

    padding: Side | None = None
    truncating: Side | None = None
    length: int | None = None
    num_words: int | None = None
    oov_token: str | None = None
    pad_id: int | None = None


@dataclass(frozen=True)
class Vocabulary:
    rules: Rules
    """How text is split and numbered. Padding and length are not settled yet."""
    listed_count: int | None = None
    """For a bare list, its length. Its ids count from 0 only if the model has just so many."""
    others: tuple[Vocabulary, ...] = ()
    """The other lists of a file that bundles several."""


def read_vocabulary(source: Source, settings: TextSettings) -> Vocabulary:
    with reading(source, "a tokenizer", _REMEDY) as content:
        content = only_one(content, _is_legacy)
        if _is_legacy(content):
            config = content.attributes if isinstance(content, Saved) else content["config"]
            index = config.get("word_index")
            index = parse_json(index) if isinstance(index, str) else index
            if not isinstance(index, dict) or any(type(number) is not int for number in index.values()):
                raise ValueError("it has no index from words to whole numbers")
            return Vocabulary(_legacy_rules(config, {as_text(word): n for word, n in index.items()}, settings))
        if isinstance(content, dict) and not _is_word_index(content) and has_statistics(content):
            raise ValueError("it holds the statistics of a scaler")
        parts = bundled_lists(content) or [_extract_tokens(content)]
        first, *others = (_bare_vocabulary(part, settings) for part in parts)
        return replace(first, others=tuple(others))


def _extract_tokens(content: Any) -> Any:
    """Return the index of words that a dict nests under a key, or else its only value."""
    content = only_one(content, _is_word_index)
    match list(content.values()) if isinstance(content, dict) else None:
        case [list() | dict() as tokens]:
            return tokens
    return content


def _bare_vocabulary(content: Any, settings: TextSettings) -> Vocabulary:
    entries = read_entries(content)
    if (
        isinstance(content, Text)
        and entries.names
        and not entries.ids
        and all(map(_TOKEN_AND_ID.fullmatch, map(str, entries.names)))
    ):
        entries = read_text_table("\n".join("\t".join(str(line).split()) for line in entries.names))
    tokens = list(map(as_text, entries.names))
    index = dict(zip(tokens, entries.ids or range(len(tokens))))
    if entries.ids and len(set(entries.ids)) < len(tokens) / 2:
        raise ValueError("most of its tokens share a number with another, so the numbers are counts, not ids")
    rules = _legacy_rules(_config_of_index(index), index, settings)
    if (index.get(""), index.get("[UNK]")) == (0, 1):
        rules = _as_vectorization_reads(rules)
    return Vocabulary(rules, None if entries.ids else len(tokens))


def _is_legacy(content: Any) -> bool:
    if isinstance(content, Saved):
        return content.kind == "Tokenizer"
    return isinstance(content, dict) and isinstance(content.get("config"), dict) and "word_index" in content["config"]


def _is_word_index(content: Any) -> bool:
    return isinstance(content, dict) and set(map(type, content)) == {str} and set(map(type, content.values())) == {int}


def _config_of_index(index: dict[str, int]) -> dict[str, Any]:
    """The legacy Tokenizer's defaults, except where the index shows that it was made otherwise."""
    special = [token for token in index if _SPECIAL_TOKEN.fullmatch(token)]
    unknown = [token for token in special if re.search("oov|unk", token, re.IGNORECASE)]
    tokens = [token for token in index if not _SPECIAL_TOKEN.fullmatch(token)]
    used = set("".join(tokens))
    return {
        "char_level": all(len(token) == 1 for token in tokens),
        "lower": all(token == token.lower() for token in tokens),
        "filters": "".join(char for char in _LEGACY_FILTERS if char not in used),
        "split": " ",
        "oov_token": unknown[0] if unknown else None,
    }


def _as_vectorization_reads(rules: Rules) -> Rules:
    """TextVectorization's vocabulary starts so. It deletes punctuation, where the legacy Tokenizer splits at it."""
    used = set("".join(token for token in rules.vocabulary if token != "[UNK]"))
    return replace(
        rules,
        lower="ascii" if used.isdisjoint(string.ascii_uppercase) else None,
        replace=dict.fromkeys(string.punctuation, "") if used.isdisjoint(string.punctuation) else {},
        split="characters" if rules.split == "characters" else "ascii-whitespace",
    )


def _legacy_rules(config: dict[Any, Any], index: dict[str, int], settings: TextSettings) -> Rules:
    limit = settings.num_words or config.get("num_words", config.get("nb_words"))
    oov_token = settings.oov_token or config.get("oov_token")
    filters, split, by_character = config.get("filters") or "", config.get("split"), config.get("char_level")
    if config.get("analyzer") is not None:
        raise ValueError("it splits text with an analyzer function of its own")
    filters = "".join(filters) if type(filters) is list and set(map(type, filters)) == {str} else filters
    if {type(filters), type(split)} != {str} or len(split or "") > 100 or type(limit) not in (int, type(None)):
        raise ValueError("its filters, split or num_words are of the wrong type")
    oov_token = None if oov_token is None else as_text(oov_token)  # people also pass True
    if not index:
        raise ValueError("it has no words, so it was never fitted")
    return Rules(
        lower="unicode" if config.get("lower") else None,
        replace={} if by_character else dict.fromkeys(filters, split or ""),
        split="characters" if by_character else "separator",
        separator=split or " ",
        oov_id=None if oov_token is None else index.get(oov_token),
        # A word past the cut-off is treated just as an unknown one is.
        vocabulary={token: number for token, number in index.items() if not limit or number < limit},
    )
