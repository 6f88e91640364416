"""Reading a report without a browser."""

import base64
import io
import re
from html import unescape
from pathlib import Path

import numpy as np
from PIL import Image

HOSTILE = "</td><script>document.title='run'</script> $\\frac$"


def read_page(path):
    return Path(path).read_text("utf-8")


def picture(page, name):
    """(rows, cols, 4) of the image with an alternative text."""
    encoded = re.search(f'alt="{name}" src="data:image/\\w+;base64,([^"]*)"', page)[1]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGBA"))


def _element(page, name):
    """The markup of the element with an id."""
    start = re.search(f'<(\\w+) id="{name}"', page)
    rest = page[start.start() :]
    depth = 0
    for tag in re.finditer(f"<(/?){start[1]}\\b[^>]*>", rest):
        depth += -1 if tag[1] else 1
        if depth == 0:
            return rest[: tag.end()]
    raise AssertionError(f"{name} is not closed")


def _words(markup):
    return " ".join(unescape(re.sub("<[^>]*>", " ", markup)).split())


def text_of(page, name=None):
    """The words of the element with an id, or of the whole page."""
    return _words(_element(page, name) if name else page[page.index("<body>") : page.index("</footer>")])


def rows_of(page, name):
    """The cells of the tables in the element with an id."""
    rows = re.findall("<tr.*?</tr>", _element(page, name), re.DOTALL)
    return [[_words(cell) for cell in re.findall(r"<t[hd]\b.*?</t[hd]>", row, re.DOTALL)] for row in rows]
