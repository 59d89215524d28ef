"""Counts a transcript's errors."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

import jiwer
from opencc import OpenCC
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

CHINESE = frozenset({"zh", "yue"})
# Written without spaces between words, so their characters are counted.
UNSPACED = CHINESE | {"ja", "th", "lo", "my", "km", "bo"}


@dataclass(frozen=True)
class Errors:
    substitutions: int
    deletions: int
    insertions: int
    reference_length: int

    @property
    def wer(self) -> float:
        return (self.substitutions + self.deletions + self.insertions) / self.reference_length

    @property
    def her(self) -> float:
        return (self.substitutions + self.insertions) / self.reference_length


def phoneme_similarity(reference: str, transcript: str) -> float:
    """One less the edit distance over the reference's length, in characters as URGENT counts it."""
    return 1 - jiwer.process_characters(*("".join(text.split()) for text in (reference, transcript))).cer


class ErrorCounter:
    def __init__(self, spellings: Mapping[str, str]) -> None:
        """`spellings` are Whisper's, from British to American."""
        self._english, self._simplifier = EnglishTextNormalizer(spellings), OpenCC("t2s")

    def __call__(self, reference: str, transcript: str, language: str) -> Errors:
        expected, recognised = (self.tokens(text, language) for text in (reference, transcript))
        if not expected:
            return Errors(0, 0, len(recognised), 0)
        alignment = jiwer.process_words(" ".join(expected), " ".join(recognised))
        return Errors(alignment.substitutions, alignment.deletions, alignment.insertions, len(expected))

    def tokens(self, text: str, language: str) -> list[str]:
        text = unicodedata.normalize("NFKC", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        if language == "en":
            return self._english(text).split()
        if language in CHINESE:  # Whisper writes the same speech in either script.
            text = self._simplifier.convert(text)
        # Not Whisper's basic normaliser, which also removes the vowel signs of scripts such as Devanagari and Thai.
        words = "".join(" " if unicodedata.category(char)[0] in "PS" else char for char in text.casefold()).split()
        return list("".join(words)) if language in UNSPACED else words
