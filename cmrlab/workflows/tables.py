"""Tables of scores."""

from __future__ import annotations

import html
import math
from statistics import fmean, stdev
from typing import Any

from scipy import stats

from cmrlab.errors import check_choice

COSTS = ("Seconds", "Frames")  # columns that are no accuracy


class Table(dict[str, list[dict[str, float]]]):
    """For each row's name, the scores of each subject. It prints as Markdown, with cells of mean (sd)."""

    def __init__(self, title: str, spread: bool = True) -> None:
        super().__init__()
        self.title, self.spread = title, spread

    def add(self, row: str, scores: dict[str, float]) -> None:
        self.setdefault(row, []).append(scores)

    def columns(self) -> list[str]:
        fullest_first = sorted((scores for cases in self.values() for scores in cases), key=len, reverse=True)
        return list(dict.fromkeys(column for scores in fullest_first for column in scores))

    def values_of(self, row: str, column: str) -> list[float]:
        return [scores[column] for scores in self[row] if column in scores]

    def mean(self, row: str, column: str) -> float:
        return fmean(self.values_of(row, column))

    def t_tests(self, row: str) -> Differences:
        """One row less each of the others, subject by subject, with paired t-tests."""
        check_choice("row", row, self)
        differences = Differences(f"{row} less each row: the mean difference, and p of a paired t-test")
        for other in (name for name in self if name != row):
            for ours, theirs in zip(self[row], self[other]):
                shared = [column for column in ours if column in theirs and column not in COSTS]
                differences.add(other, {column: ours[column] - theirs[column] for column in shared})
        return differences

    def plot(self, *columns: str) -> Any:
        """Box plots of these columns, or of all scores, over the subjects."""
        from cmrlab.viz.plots import plot_boxes

        for column in columns:
            check_choice("a column", column, self.columns())
        chosen = columns or [column for column in self.columns() if column not in COSTS]
        return plot_boxes({c: {row: self.values_of(row, c) for row in self} for c in chosen}, self.title)

    def cells(self) -> list[list[str]]:
        """The header, and then each row."""
        columns = self.columns()
        return [["", *columns], *([row, *(self._cell(row, column) for column in columns)] for row in self)]

    def _cell(self, row: str, column: str) -> str:
        if not (values := self.values_of(row, column)):
            return ""
        if all(isinstance(value, int) for value in values) and len(set(values)) == 1:
            return str(values[0])
        mean = fmean(values)
        digits, has_spread = 1 if mean >= 10 else 2, self.spread and len(values) > 1 and math.isfinite(mean)
        return f"{mean:.{digits}f}" + (f" ({stdev(values):.{digits}f})" if has_spread else "")

    def __repr__(self) -> str:
        header, *rows = (f"| {' | '.join(line)} |" for line in self.cells())
        return "\n".join([self.title, "", header, "|" + "---|" * (len(self.columns()) + 1), *rows, ""])

    def _repr_html_(self) -> str:
        rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in line) for line in self.cells())
        return f"<table><caption>{html.escape(self.title)}</caption><tr>{'</tr><tr>'.join(rows)}</tr></table>"


class Differences(Table):
    """Paired differences. A cell has the paper's stars: * for p < 0.05 and ** for p < 0.01."""

    def p_value(self, row: str, column: str) -> float:
        """Two-sided, and not corrected for the number of tests. NaN without two finite differences that differ."""
        values = self.values_of(row, column)
        testable = len(set(values)) > 1 and all(map(math.isfinite, values))
        return float(stats.ttest_1samp(values, 0).pvalue) if testable else math.nan

    def _cell(self, row: str, column: str) -> str:
        if not (values := self.values_of(row, column)):
            return ""
        p = self.p_value(row, column)
        test = "" if math.isnan(p) else f" ({p:.2g}){'*' * ((p < 0.05) + (p < 0.01))}"
        return f"{sum(values) / len(values):+.2f}{test}"
