"""Let the search find "0.691" and "Figure 4.1", which Sphinx would cut at the dot and discard."""

import re

from sphinx.application import Sphinx
from sphinx.search.en import SearchEnglish


class EnglishWithNumbers(SearchEnglish):
    """A word may go on past a dot that a digit follows, in the index and in a query alike."""

    js_splitter_code = (
        r"var splitQuery = (query) => query.match(/[\p{L}\p{N}_]+(?:\.\d+)*/gu) ?? [];"
    )

    def split(self, input: str) -> list[str]:
        return re.findall(r"\w+(?:\.\d+)*", input)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_search_language(EnglishWithNumbers)
    return {"parallel_read_safe": True}
