"""What people read after grading: a text for each student, and a page of written answers for the instructor."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from cmrlab.teaching.roster import file_name, folded
from cmrlab.teaching.sources import ANSWER_ENDS, ANSWER_STARTS, Assignment
from cmrlab.teaching.submissions import Submission

# What otter puts between a question and its answer.
PROMPT = re.compile(r"_Points:_ [\d.]+|_Type your answer here, replacing this text\._")
PICTURE = re.compile(r"(data:image/(?:png|jpeg);base64,[A-Za-z0-9+/=]+)")
ANSWERS_PAGE = """\
<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{{ assignment.name }}: written answers</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 50rem; margin: 2rem auto; padding: 0 1rem }
div { white-space: pre-wrap; overflow-wrap: anywhere; border-left: 3px solid #56B4E9; padding-left: 1rem }
div { font: 14px/1.5 ui-monospace, monospace } img { max-width: 100% }
.own { border-color: #E69F00 } h2 { margin-top: 3rem } small { font-weight: normal; color: #555 }
</style>
<h1>{{ assignment.name }}: written answers</h1>
<p>Enter the marks in the empty columns of grades.csv. This page holds the model answers: keep it private.</p>
{% for name, question in assignment.written.items() %}
<h2>{{ name }} <small>{{ question.points }} points</small></h2>
<div class="own">{{ question.text }}</div>
<h3>Model answer</h3><div class="own">{{ question.model_answer }}</div>
{% for submission in submissions if submission.cells %}
<h3>{{ submission.student }} <small>{{ submission.file }}</small></h3><div>
{%- for part in split(answer(assignment, submission, name)) -%}
{% if loop.index is odd %}{{ part }}{% else %}<img alt="A figure" src="{{ part }}">{% endif %}
{%- endfor %}</div>
{% endfor %}{% endfor %}
</html>
"""


@dataclass(frozen=True)
class Marked:
    submission: Submission
    points: dict[str, float] = field(default_factory=dict)  # by question; empty if it could not be run
    faults: dict[str, list[str | None]] = field(default_factory=dict)  # by question and test
    errors: list[str] = field(default_factory=list)  # that its cells raised


def written_answer(assignment: Assignment, submission: Submission, question: str) -> str:
    """All that a notebook holds between the end of a question's text and the next part of the hand-out."""
    _, start, rest = submission.shown.partition(ANSWER_STARTS.format(question))
    if not start:
        return "[The question's cell was changed or removed: look for the answer in the notebook.]"
    answer, _, below = rest.partition(ANSWER_ENDS)
    handout = "".join(cell.source for cell in assignment.handout.cells)
    is_last = not handout.partition(start)[2].partition(ANSWER_ENDS)[2].strip()  # so cells below it belong to it
    return PROMPT.sub("", answer + below * is_last).strip() or "[No answer.]"


def write_answers(assignment: Assignment, submissions: list[Submission], path: Path) -> None:
    page = jinja2.Template(ANSWERS_PAGE, autoescape=True)
    text = page.render(assignment=assignment, submissions=submissions, answer=written_answer, split=PICTURE.split)
    path.write_text(text, encoding="utf-8", errors="replace")


def write_feedback(assignment: Assignment, marked: list[Marked], folder: Path) -> None:
    """A text file for each row. It has the tests' messages, and nothing of their code."""
    folder.mkdir()
    seen: Counter[str] = Counter()
    for own in marked:
        name = file_name((own.submission.student or own.submission.file)[-60:])
        seen[folded(name)] += 1
        path = folder / (name + f" ({seen[folded(name)]})" * (seen[folded(name)] > 1) + ".txt")
        path.write_text("\n".join(_feedback(assignment, own)) + "\n", encoding="utf-8", errors="replace")


def _feedback(assignment: Assignment, marked: Marked) -> list[str]:
    submission = marked.submission
    lines = [f"{assignment.name}: feedback for {submission.student or submission.file}", ""]
    if submission.fault:
        return [*lines, f"Not graded: {submission.fault}."]
    for name, points in marked.points.items():
        lines.append(f"{name}: {points:.3g} of {sum(assignment.tested[name].points):.3g}")
        lines += [f"  - {fault}" for fault in dict.fromkeys(filter(None, marked.faults[name]))]
    if assignment.written:
        lines += ["", f"Your instructor marks these by their rubrics: {', '.join(assignment.written)}."]
    if marked.errors:
        lines += ["", "These errors came up as the notebook ran. They cost nothing by themselves."]
        lines += [f"  - {error}" for error in marked.errors[:20]]
    return lines
