"""Tables of scores."""

from __future__ import annotations

import html
import math
from statistics import fmean, stdev


class Table(dict[str, list[dict[str, float]]]):
    """For each row's name, the scores of each subject. It prints as Markdown, with cells of mean (sd)."""

    def __init__(self, title: str, spread: bool = True) -> None:
        super().__init__()
        self.title, self.spread = title, spread

    def add(self, row: str, scores: dict[str, float]) -> None:
        self.setdefault(row, []).append(scores)

    def values_of(self, row: str, column: str) -> list[float]:
        return [scores[column] for scores in self[row] if column in scores]

    def mean(self, row: str, column: str) -> float:
        return fmean(self.values_of(row, column))

    def cells(self) -> list[list[str]]:
        """The header, and then each row."""
        columns = list(dict.fromkeys(column for cases in self.values() for scores in cases for column in scores))
        return [["", *columns], *([row, *(self._cell(self.values_of(row, c)) for c in columns)] for row in self)]

    def _cell(self, values: list[float]) -> str:
        if not values:
            return ""
        mean = fmean(values)
        digits = (
            0
            if all(isinstance(value, int) for value in values) and len(set(values)) == 1
            else 1
            if mean >= 10
            else 2
        )
        has_spread = self.spread and len(values) > 1 and digits and math.isfinite(mean)
        return f"{mean:.{digits}f}" + (f" ({stdev(values):.{digits}f})" if has_spread else "")

    def __repr__(self) -> str:
        header, *rows = (f"| {' | '.join(line)} |" for line in self.cells())
        return "\n".join([self.title, "", header, "|" + "---|" * len(self.cells()[0]), *rows, ""])

    def _repr_html_(self) -> str:
        rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in line) for line in self.cells())
        return f"<table><caption>{html.escape(self.title)}</caption><tr>{'</tr><tr>'.join(rows)}</tr></table>"
