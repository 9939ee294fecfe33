"""The page of `nncli compare --html`: the verdict, a chart of the errors, and a table of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from string import Template

from nncli.checking.comparison import Comparison, Judgement
from nncli.checking.comparison.models import ModelComparison
from nncli.files import write_atomically
from nncli.report import comparison as device_report
from nncli.report import two_models as models_report
from nncli.report.lines import BAD, FAINT, GOOD, HEADING, Lines, Piece
from nncli.report.page.document import asset
from nncli.report.page.drawing import text
from nncli.report.page.error_chart import Measured, draw_chart, own_text, sqnr_text

_CSS_CLASSES = {BAD: "bad", GOOD: "good", FAINT: "faint", HEADING: "heading"}


class _Paragraphs(Lines):
    """Collects a report's lines as HTML, so that the page says just what the terminal does."""

    def __init__(self) -> None:
        self.html = ""

    def line_of(self, *pieces: Piece, indent: int = 0) -> None:
        styled = (piece if isinstance(piece, tuple) else (str(piece), "") for piece in pieces)
        spans = "".join(
            f'<span class="{_CSS_CLASSES.get(style, "")}">{text(words)}</span>'
            for words, style in styled
        )
        self.html += f'<p class="{"indented" if indent else ""}">{spans}</p>\n'


def write_device_page(
    target: Path, model: Path, subject: str, seed: int | None, comparison: Comparison
) -> None:
    summary, remarks = _Paragraphs(), _Paragraphs()
    device_report.show_summary(summary, model, subject, seed, comparison)
    device_report.show_remarks(remarks, comparison)
    rows, divergence = comparison.rows, comparison.first_divergence
    marks = {"first divergence": rows.index(divergence.operation)} if divergence else {}
    units = "A quantized tensor's error is in steps of its scale. ! means beyond the tolerance."
    _write(target, f"{model.name}: {subject}", summary, marks, remarks, units, rows)


def write_two_models_page(
    target: Path,
    files: Sequence[models_report.ModelFile],
    seed: int | None,
    found: ModelComparison,
    passed: bool | None,
) -> None:
    summary = _Paragraphs()
    models_report.show_summary(summary, files, seed, found, passed)
    title = f"{files[1].path.name} against {files[0].path.name}"
    units = f"Errors are in real values. Operations are numbered as in {files[1].path.name}."
    _write(target, title, summary, {}, _Paragraphs(), units, found.tensors)


def _write(
    target: Path,
    title: str,
    summary: _Paragraphs,
    marks: dict[str, int],
    remarks: _Paragraphs,
    units: str,
    results: Sequence[Measured],
) -> None:
    own = {n: each.own.sqnr for n, each in enumerate(results) if each.own and each.own.differing}
    if own:
        marks = marks | {"largest own error": min(own, key=own.__getitem__)}
    page = Template(asset("errors.html")).substitute(
        title=text(title),
        theme=asset("theme.css"),
        summary=summary.html,
        chart=draw_chart(results, marks),
        remarks=remarks.html,
        units=text(units),
        rows="\n".join(_table_rows(results, marks)),
    )
    with write_atomically(target) as file:
        file.write(page.encode())


def _table_rows(results: Sequence[Measured], marks: Mapping[str, int]) -> Iterator[str]:
    for position, result in enumerate(results):
        # Names stand whole, as those of a converted model often differ only at their end.
        tensor = "" if result.tensor == result.name else f" writes {result.tensor}"
        tags = "".join(f" <mark>{mark}</mark>" for mark, at in marks.items() if at == position)
        names = f'<div class="names faint">{text(result.name + tensor)}</div>'
        yield (
            f'<tr id="row{position}"><td>{text(str(replace(result, name="")))}{tags}{names}</td>'
            f"{_cells(own_text(result), result.own)}"
            f"{_cells(sqnr_text(result.accumulated), result.accumulated)}</tr>"
        )


def _cells(sqnr: str, difference: Judgement | None) -> str:
    if difference is None or not difference.differing:
        return f'<td class="faint">{sqnr}</td><td></td>'
    start, mark = ('<td class="bad">', "! ") if difference.mismatch else ("<td>", "")
    return f"{start}{sqnr}</td>{start}{mark}{difference.largest_error:.3g}</td>"
