"""Parse lines that hold a label beside their sentence, such as `the bus was late;anger`."""

import difflib
import re
from collections import Counter
from string import Formatter

from ldlm_core.data.columns import FASTTEXT_PREFIX, Row, Table
from ldlm_core.data.text import quoted
from ldlm_core.errors import InputError

_NAME = re.compile(r"[\w+-][\w/&+-]*(\.\d+| \w+)?")
# Where only a space separates it from the sentence, a label must not look like an ordinary word.
_NOT_A_WORD = re.compile(
    r"[+-]?\d+|\w+[:_]\w+|[#\[(<]\w+[\])>]?|[A-Z]{2,}|(?i:pos|neg|positive|negative|neutral|spam|ham)"
)
_RECORD = re.compile(r".*\w ?[:=\[].*")


def _at_either_end(*separators: str) -> list[str]:
    return [f.replace("~", s) for s in separators for f in ("{text}~{label}", "{label}~{text}")]


# Each format maps to the pattern of the part beside the text. The first that fits is suggested.
_COMMON_FORMATS = {
    **dict.fromkeys(("__label__{label} {text}", "{text} __label__{label}"), re.compile(r"\S+")),
    **dict.fromkeys(_at_either_end("|||", "||", "|", ";", "@", ",", ": ", " - "), _NAME),
    **dict.fromkeys(_at_either_end(" "), _NOT_A_WORD),
    **dict.fromkeys(_at_either_end(":", "#"), _NAME),
    **dict.fromkeys(("{}|||{text}", "{}||{text}", "{}=>{text}"), _RECORD),
}


class LineFormat:
    """A line format, such as "{text};{label}", says which part of a line is which."""

    def __init__(self, form: str) -> None:
        try:
            self.form, self.pattern = form, _compile(form)
        except ValueError as error:
            raise InputError(
                f"line_format={form!r} can't be used: {error}. Write one line with its parts in "
                "braces, such as '{text};{label}'. {} skips a part, and {{ is a brace."
            ) from None
        self.names = [name for name in ("text", "label") if name in self.pattern.groupindex]

    def parse(self, line: str, place: str) -> Row:
        """Return a line's text, and its label if the format has one. Errors name the `place`."""
        if not (parts := self.pattern.fullmatch(line.strip(" "))):
            raise InputError(
                f"{place} doesn't fit line_format={self.form!r}: {quoted([line])}. Correct or "
                "remove the line, or change line_format."
            )
        has_second_label = FASTTEXT_PREFIX in parts["text"] and line.count(FASTTEXT_PREFIX) > 1
        if has_second_label and "label" in self.names:
            raise InputError(
                f"{place} has several labels: {quoted([line])}. Keep one in each line, or remove "
                "such lines."
            )
        return [parts[name] for name in self.names]


def _compile(form: str) -> re.Pattern[str]:
    pattern, separator, fields = "", "", list[str]()
    for literal, name, spec, conversion in Formatter().parse(form.strip(" ").replace(r"\t", "\t")):
        separator += re.escape(literal)
        if name is None:
            continue
        if spec or conversion:
            raise ValueError("a field holds more than a name")
        if fields and not separator:
            raise ValueError("nothing stands between two fields")
        fields.append(field := name.strip().lower())
        # Greedy from the text onwards, so that a repeated separator stays inside the text.
        cell = ".*" if "text" in fields else ".*?"
        pattern += separator + (f"(?P<{field}>{cell})" if field in ("text", "label") else cell)
        separator = ""
    if fields.count("text") != 1 or fields.count("label") > 1:
        raise ValueError("it needs {text} once, and {label} at most once")
    if "label" not in fields and (typos := difflib.get_close_matches("label", fields, cutoff=0.8)):
        raise ValueError(f"{{{typos[0]}}} would be skipped, and looks like a misspelt {{label}}")
    return re.compile(pattern + separator, re.DOTALL)


def refuse_labels_inside_lines(table: Table) -> None:
    """Refuse a file of plain lines if nearly all have a label, which would be learned as text."""
    if table.unit != "line" or len(table.columns) > 1:
        return
    lines = table.columns[0].cells.tolist()
    sample = lines[:: len(lines) // 1000 + 1]  # from all over, since files come sorted by class
    for form, label_pattern in _COMMON_FORMATS.items():
        if _fits(sample, form, label_pattern):
            raise InputError(
                f"{table.path}: nearly every line has a label or a record beside its sentence, as "
                f"in {quoted(sample[:1])}. To separate the two, set line_format={form!r}; to "
                "train on whole lines, set line_format='{text}'."
            )


def _fits(lines: list[str], form: str, label_pattern: re.Pattern[str]) -> bool:
    pattern = _compile(form.replace("{}", "{label}"))
    labels = [
        label
        for parts in filter(None, (pattern.fullmatch(line.strip(" ")) for line in lines))
        if label_pattern.fullmatch(label := parts["label"].strip()[:200])
        and not (label_pattern is _NOT_A_WORD and label.isupper() and parts["text"].isupper())
    ]
    unmistakable = label_pattern is _RECORD or FASTTEXT_PREFIX in form
    counts = Counter(labels).values()
    few_classes = sum(count > 1 for count in counts) > 1 and len(counts) <= len(labels) / 10
    return len(labels) > 0.9 * len(lines) and (unmistakable or few_classes)
