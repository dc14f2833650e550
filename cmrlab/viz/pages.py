"""Pages that run in the browser alone, so that their controls need no kernel."""

from __future__ import annotations

import json
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any


@dataclass(frozen=True, repr=False)
class Page:
    """Shows itself in a notebook. `html` is the whole page, which also opens from a file."""

    html: str
    title: str
    width: int  # in pixels; a narrow window gives less
    height: int

    def _repr_html_(self) -> str:
        style = f"width:100%;max-width:{self.width}px;height:{self.height}px;border:0"
        title, page = escape(self.title), escape(self.html)
        return f'<iframe title="{title}" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f"{self.title} (display it in a notebook, or write its .html to a file)"


def filled(template: str, data: Any) -> str:
    """A file of this package, with `data` in place of __DATA__. No text in the data can end the script."""
    text = Path(__file__).with_name(template).read_text(encoding="utf-8")
    return text.replace("__DATA__", json.dumps(data).replace("<", "\\u003c"))
