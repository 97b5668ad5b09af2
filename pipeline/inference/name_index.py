"""Matching a text against the file names and paths of a dataset's shapes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

DIRECTORY_WEIGHT = 0.8  # of a match in a directory's name, relative to one in the file's
PREFIX_WEIGHT = 0.8  # "hex" in "hexagon"
SUFFIX_WEIGHT = 0.6  # "chair" in "armchair"
MIN_AFFIX_LENGTH = 3
LENGTH_PENALTY = 0.02  # at most; of equal matches, the shortest file name ranks first
STOP_WORDS = frozenset(("a", "an", "and", "for", "of", "the", "with"))

_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_MULTIPLICATION_SIGN = re.compile(r"(?<=\d)[\s_-]*x[\s_-]*(?=\d)", re.IGNORECASE)
_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


class NameMatch(NamedTuple):
    scores: np.ndarray  # for each shape, from 0 (no term matches) to 1
    is_designation: bool  # whether a name has a number of the text in the same context, as in M3


class NameIndex:
    """An inverted index whose terms are words, whole numbers, and pairs of adjacent tokens."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)
        list_directory_terms, term_counts = cache(_list_name_terms), np.empty(len(ids))
        for row, id in enumerate(ids):
            directory, _, name = id.rpartition("/")
            for term in list_directory_terms(directory):
                self._postings[term][row] = DIRECTORY_WEIGHT
            for term in (terms := _list_name_terms(name)):
                self._postings[term][row] = 1.0
            term_counts[row] = len(terms)
        self._words = [term for term in self._postings if term.isalpha()]
        self._length_factors = 1 - LENGTH_PENALTY * term_counts / (term_counts + 10)

    def match_text(self, text: str) -> NameMatch:
        """Score each shape by the fraction of the terms of `text` that its id contains."""
        tokens = split_tokens(text)
        pairs = _list_number_pairs(tokens)
        # The M of M3 counts only as part of its pair.
        words = [t for t in tokens if t not in STOP_WORDS and (len(t) > 1 or t.isdecimal())]
        terms = dict.fromkeys([*words, *pairs] or tokens)
        scores = sum(map(self._match_term, terms), np.zeros(len(self._length_factors)))
        scores *= self._length_factors / max(1, len(terms))
        return NameMatch(scores, any(pair in self._postings for pair in pairs))

    def _match_term(self, term: str) -> np.ndarray:
        weights = {term: 1.0}
        if term.isalpha() and len(term) >= MIN_AFFIX_LENGTH:
            stem = _remove_plural(term)
            for word in (word for word in self._words if stem in word):
                if _remove_plural(word) == stem:
                    weights[word] = 1.0
                elif word.startswith(stem):
                    weights[word] = PREFIX_WEIGHT
                elif _remove_plural(word).endswith(stem):
                    weights[word] = SUFFIX_WEIGHT
        scores = np.zeros(len(self._length_factors))
        for word, weight in weights.items():
            if posting := self._postings.get(word):
                rows, values = np.fromiter(posting, np.intp), np.fromiter(posting.values(), float)
                scores[rows] = np.maximum(scores[rows], weight * values)
        return scores


def split_tokens(text: str) -> list[str]:
    """Return the words and numbers of `text`: "M3x10", "m3 × 10" and "M3_010" give m, 3, 10."""
    text = _DECIMAL_COMMA.sub(".", unicodedata.normalize("NFKC", text).casefold())
    return list(map(_normalise_number, _TOKEN.findall(_MULTIPLICATION_SIGN.sub(" ", text))))


def _normalise_number(token: str) -> str:
    if not token[0].isdecimal():
        return token
    integer, _, fraction = token.partition(".")
    return f"{integer.lstrip('0') or 0}.{fraction}".rstrip("0").removesuffix(".")


def _remove_plural(word: str) -> str:
    stem = re.sub(r"(?:(?<=ch|sh|ss)|(?<=x))es$|(?<!s)s$", "", word)
    return stem if len(stem) >= MIN_AFFIX_LENGTH else word


def _list_number_pairs(tokens: Sequence[str]) -> list[str]:
    return [f"{a} {b}" for a, b in pairwise(tokens) if b[0].isdecimal()]


def _list_name_terms(name: str) -> set[str]:
    """Include "flat", "washer" and "flatwasher" for both FlatWasher and flat_washer."""
    tokens, unsplit_tokens = split_tokens(_CASE_BOUNDARY.sub(" ", name)), split_tokens(name)
    compounds = [a + b for a, b in pairwise(tokens) if (a + b).isalpha()]
    pairs = _list_number_pairs(tokens) + _list_number_pairs(unsplit_tokens)
    return {*tokens, *unsplit_tokens, *compounds, *pairs}
