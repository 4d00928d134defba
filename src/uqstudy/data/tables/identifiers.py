"""Which columns identify people or things, so that their values stay out of all that is shared."""

import re
from collections.abc import Sequence

from uqstudy.files.hashes import hash_of

# From this many values, nothing tells a patient's number from a neighbourhood's name.
MANY_VALUES = 40
VALUES_EXAMINED = 5000
IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|nr)\.?$|^id[\W_]|nummer$|^__index_level_)"
    r"|[a-z](Id|ID)$"
)
# An email address, a UUID or a phone number with its country.
_ADDRESS = re.compile(
    r"\S+@\S+\.\w+|[0-9a-f]{8}(-?[0-9a-f]{4}){6}|\+\d[\d ()/-]{9,}", re.IGNORECASE
)


def are_addresses(texts: Sequence[str]) -> bool:
    sample = [text for text in texts[:VALUES_EXAMINED] if text]
    return 2 * sum(bool(_ADDRESS.fullmatch(text)) for text in sample) > len(sample)


def names_an_entity(name: str, texts: Sequence[str]) -> bool:
    """Whether the column's name, or the form of its distinct values, is that of an identifier."""
    return bool(IDENTIFIER_NAME.search(name)) or are_addresses(texts)


def may_identify(name: str, texts: Sequence[str]) -> bool:
    """Whether a model stores these values as hashes. That costs little, so the rule is generous."""
    return names_an_entity(name, texts) or len(texts) >= MANY_VALUES


def surely_identifies(name: str, texts: Sequence[str]) -> bool:
    """Whether they stay hidden even if the user asks for results by this column."""
    return are_addresses(texts) or (names_an_entity(name, texts) and len(texts) >= MANY_VALUES)


def salt_for(texts: Sequence[str]) -> int:
    """It differs between data sets and not between runs, and fits ONNX's signed 32 bits."""
    return int(hash_of(sorted(texts)), 16) % 2**30
