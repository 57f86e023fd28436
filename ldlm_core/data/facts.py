"""Read the facts out of an E2E restaurant description, and compare them with those asked for.

The slot error rate follows the E2E challenge's definition (Dušek et al., 2020), with our own
patterns. Patterns miss unusual wording, so real text has errors too: compare with its rate.
"""

import re
from collections.abc import Mapping, Sequence

from ldlm_core.data.text import normalise

Facts = dict[str, set[str]]  # each field's values; two values contradict each other

_NAMES = """Alimentum, Aromi, Bibimbap House, Blue Spice, Browns Cambridge, Clowns, Cocum, Cotto,
Fitzbillies, Giraffe, Green Man, Loch Fyne, Midsummer House, Strada, Taste of Cambridge,
The Cambridge Blue, The Cricketers, The Dumpling Tree, The Eagle, The Golden Curry,
The Golden Palace, The Mill, The Olive Grove, The Phoenix, The Plough, The Punter, The Rice Boat,
The Twenty Two, The Vaults, The Waterman, The Wrestlers, Travellers Rest Beefeater, Wildwood,
Zizzi"""
_NEIGHBOURS = """All Bar One, Avalon, Burger King, Café Adriatic, Café Brazil, Café Rouge,
Café Sicilia, Clare Hall, Crowne Plaza Hotel, Express by Holiday Inn, Rainbow Vegetarian Café,
Raja Indian Cuisine, Ranch, The Bakers, The Portland Arms, The Rice Boat, The Six Bells,
The Sorrento, Yippee Noodle Bar"""

_RATED = (
    r"(?:(?:customers?|consumers?|service|satisfaction|star)\W+)*(?:rat(?:ing|ed)|review|rank)\w*"
)
_IS = r"(?:\W+(?:is|are|of|as|it|a|an|very|quite|rather|only|range|ranges|in|the|on))*\W+"
_PRICED = r"(?:pric|cost)\w*"
_GUESTS = r"(?:family|families|kids?|child|children|childrens)"
_NOT = r"(?:\bnot|n't|\bno|\bnon)\b"


def _either_side(words: str, noun: str) -> str:
    return rf"\b(?:{words})\W+{noun}|{noun}{_IS}(?:{words})\b"


def _stars(digit: str, word: str) -> str:
    return rf"\b(?:{digit}|{word})(?:\W+out\W+of\W+(?:5|five)|\W+of\W+(?:5|five)|\W+stars?)\b"


def _literal(names: str) -> dict[str, str]:
    values = re.split(r",\s+", names)
    return {v: rf"\b{v.removeprefix('The ').replace('é', '[eé]')}\b" for v in values}


# Each match is removed before the next pattern is tried, so "Raja Indian Cuisine" names no food.
_PATTERNS: list[tuple[str, Mapping[str, str]]] = [
    ("near", {"The Rice Boat": r"(?:near|to|by|from)\W+(?:the )?rice boat"}),
    ("name", _literal(_NAMES)),
    ("near", _literal(_NEIGHBOURS)),
    ("food", _literal("Chinese, French, Indian, Italian, Japanese")),
    ("food", {"English": r"\benglish|\bbritish", "Fast food": r"\bfast\W+food"}),
    ("eatType", {"coffee shop": r"coffee\W*(?:shop|house)", "pub": r"\bpubs?\b"}),
    ("eatType", {"restaurant": r"\brestaurants?\b"}),
    ("area", {"riverside": r"\briver|\bwaterfront"}),
    (
        "area",
        {"city centre": r"(?:city|town)\W+cent(?:re|er)|cent(?:re|er) of (?:the )?(?:city|town)"},
    ),
    ("customer rating", {"1 out of 5": _stars("1", "one"), "3 out of 5": _stars("3", "three")}),
    ("customer rating", {"5 out of 5": _stars("5", "five")}),
    ("priceRange", {"£20-25": r"£?20\W*(?:to|and)?\W*£?25"}),
    ("priceRange", {"less than £20": r"(?:less|lower|under|below)\D{0,16}20|20\D{0,11} or less"}),
    ("priceRange", {"more than £30": r"(?:more|higher|over|above)\D{0,16}30|30\D{0,11} or more"}),
    ("priceRange", {"cheap": rf"\bcheap\w*|inexpensive|\blow\W+{_PRICED}"}),
    ("priceRange", {"moderate": rf"\b(?:moderate|average|mid|medium)(?:ly)?\W+{_PRICED}"}),
    ("priceRange", {"high": rf"\bhigh(?:ly|er)?\W+{_PRICED}|\bexpensive"}),
    ("customer rating", {"low": _either_side("low|lowly|poor|poorly", _RATED)}),
    ("customer rating", {"average": _either_side("average|averagely|moderate|moderately", _RATED)}),
    ("customer rating", {"high": _either_side("high|highly|excellent", _RATED)}),
    ("priceRange", {"cheap": rf"{_PRICED}{_IS}low\b", "high": rf"{_PRICED}{_IS}high\b"}),
    ("priceRange", {"moderate": rf"{_PRICED}{_IS}average\b|\bmoderate(?:ly)?\b"}),
    ("familyFriendly", {"no": rf"{_NOT}(?:\W+\w+){{0,2}}?\W+{_GUESTS}\b|\badults?\b"}),
    ("familyFriendly", {"no": rf"{_GUESTS} are not", "yes": rf"\b{_GUESTS}\b"}),
]
# The corpus's writers use these values for one another.
_SAME = {
    "priceRange": {"less than £20": "cheap", "£20-25": "moderate", "more than £30": "high"},
    "customer rating": {"1 out of 5": "low", "3 out of 5": "average", "5 out of 5": "high"},
}
# A paired model reads a meaning representation as these phrases, in half the tokens.
SOURCE_PHRASES = dict.fromkeys(("name", "eatType", "food"), "{}") | {
    "priceRange": "price {}",
    "customer rating": "rating {}",
    "area": "{}",
    "familyFriendly": "{}",
    "familyFriendly[yes]": "family friendly",
    "familyFriendly[no]": "not for families",
    "near": "near {}",
}


def stated_facts(text: str) -> Facts:
    """Find the value of each field that a description states."""
    rest, facts = normalise(text), Facts()
    for field, patterns in _PATTERNS:
        for value, pattern in patterns.items():
            rest, found = re.subn(pattern, "¦ x ¦", rest, flags=re.IGNORECASE)
            if found:
                facts.setdefault(field, set()).add(canonical(field, value))
    return facts


def contradicts_itself(text: str) -> bool:
    """Say whether a description has no name, or two names, foods or neighbours."""
    facts = stated_facts(text)
    return "name" not in facts or any(len(facts.get(k, ())) > 1 for k in ("name", "food", "near"))


def canonical(field: str, value: str) -> str:
    """Return the one name for values that mean the same, such as "cheap" for "less than £20"."""
    return _SAME.get(field, {}).get(value, value)


def requested_facts(meaning: str) -> dict[str, str]:
    """Read a meaning representation, such as "name[The Mill], food[Italian]"."""
    pairs = re.findall(r"(\w[\w ]*)\[(.*?)\]", meaning)
    return {field: canonical(field, value) for field, value in pairs}


def slot_errors(text: str, wanted: Mapping[str, str]) -> int:
    """Count the facts that a description misses, gets wrong or adds."""
    stated = stated_facts(text)
    if wanted.get("eatType") != "restaurant":  # any place to eat may be called one
        stated["eatType"] = stated.get("eatType", set()) - {"restaurant"}
    fields = stated.keys() | wanted.keys()
    return sum(stated.get(k, set()) != ({wanted[k]} if k in wanted else set()) for k in fields)


def slot_error_rate(texts: Sequence[str], meanings: Sequence[str]) -> float:
    """Divide the descriptions' slot errors by the number of facts that they were asked for."""
    wanted = list(map(requested_facts, meanings))
    return sum(map(slot_errors, texts, wanted)) / sum(map(len, wanted))
