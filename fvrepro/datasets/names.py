"""Recognize names that denote a split ("seg_test") or storage ("images_2"), and so no class."""

import re

_SPLIT_PATTERNS = {
    split: re.compile(rf"(?<![a-z])({words})(set|data)?(?![a-z])", re.IGNORECASE)
    for split, words in {
        "train": r"train(ing|val)?|trn",
        "test": r"(public|private)?test(ing)?|tst|h[eo]ld[ _-]?out",
        "validation": r"e?val(id|idation|idate|uation)?|dev",
    }.items()
}
_GENERIC_WORD = re.compile(
    r"(image|img|file|frame|sample|example|preview|part|batch|fold|set|dataset)s?"
    r"|photos|pictures|data|archive|all|unknown|unlabell?ed|original|augmented"
)


def parse_split(name: str, *, exact: bool = False) -> str | None:
    """Return "train", "test" or "validation" if `name` has such a word, or is one if `exact`."""
    for split, pattern in _SPLIT_PATTERNS.items():
        if pattern.fullmatch(name) if exact else pattern.search(name):
            return split
    return None


def is_generic_name(name: str) -> bool:
    """Return whether all words of `name` describe storage or a split, as in "val_images_2"."""
    words = re.findall(r"[^\W\d_]+", name.lower())
    return bool(words) and all(_GENERIC_WORD.fullmatch(word) or parse_split(word) for word in words)
