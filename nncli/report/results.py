"""The report of `nncli run`."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nncli.answers import Answer, Detections
from nncli.model import Array
from nncli.report.answers import show_answer, show_classes
from nncli.report.lines import BAD, FAINT, GOOD, NAME, Lines
from nncli.report.wording import counted, duration, listed, tensor_type
from nncli.runtime.results import OutputResult
from nncli.tensors.media import Clip, Media, Photo, first_photo

if TYPE_CHECKING:
    from nncli.checking.judge import Judgement

MOST_VALUES = 128
MOST_VALUES_OF_A_WINDOW = 6


def show_run(
    results: Sequence[OutputResult],
    answers: Sequence[Answer],
    media: Media,
    verdicts: Mapping[str, "Judgement"],
    operations: Mapping[str, int],
    seconds: float,
    saved: Sequence[str],
    notes: Sequence[str],
) -> None:
    terminal = _stdout()
    in_photo = first_photo(media) is not None
    by_output = {name: answer for answer in answers for name in answer.outputs}
    for answer in answers:
        if isinstance(answer, Detections):  # they stand for several outputs at once
            show_answer(terminal, answer, in_photo)
            terminal.line()
    for result in results:
        name = result.tensor.name
        is_shown = isinstance(by_output.get(name), Detections)
        if is_shown and name not in verdicts:
            continue
        terminal.line_of((name, NAME), (f"  {tensor_type(result.tensor)}", FAINT))
        if name not in by_output:
            _show_result(terminal, result)
        elif not is_shown:
            show_answer(terminal, by_output[name], in_photo)
        if name in verdicts:
            _show_verdict(terminal, verdicts[name])
        terminal.line()
    for name, clip in media.items():
        if isinstance(clip, Clip):
            terminal.line_of("Input ", (name, NAME), f": {clip.describe()}")
    show_plain_photos(terminal, media)
    places = (f"{counted(n, 'operation')} on {device}" for device, n in operations.items())
    terminal.line_of(f"Ran {', '.join(places)}", (f" in {duration(seconds)}", FAINT))
    if saved:
        terminal.line_of(f"Saved {listed(saved)}")
    for note in notes:
        terminal.line_of(note)


def show_plain_photos(terminal: Lines, media: Media) -> None:
    """A model that was trained on other values still gives plausible results, so this is said."""
    for name, photo in media.items():
        if isinstance(photo, Photo) and photo.is_plain:
            how = ": pixels read as 0 to 1; if it was trained on others, give --mean and --std"
            terminal.line_of("Input ", (name, NAME), how)


def show_windows(timeline: Mapping[float, Sequence[OutputResult]]) -> None:
    """A line for each window of a clip, with its best class or its few values."""
    if not timeline:
        return
    terminal = _stdout()
    for start, results in timeline.items():
        briefs = ((result.tensor.name, _brief(result)) for result in results)
        parts = [f"{name}: {brief}" if len(results) > 1 else brief for name, brief in briefs]
        terminal.line_of((f"{start:8.3f} s  ", FAINT), "; ".join(parts))
    terminal.line()
    terminal.line_of(
        ("The mean of all windows; of integers and what is fed back, the last:", FAINT)
    )


def _brief(result: OutputResult) -> str:
    values = result.stored if result.real is None else result.real
    if result.top and len(result.top) <= MOST_VALUES_OF_A_WINDOW:
        return ", ".join(f"{c.score:.4f} {c.label or c.position}" for c, *_ in result.top)
    if values.dtype.kind not in "biuf":
        return counted(values.size, "value")
    if values.size > MOST_VALUES_OF_A_WINDOW:
        return _statistics(values)
    return ", ".join(f"{value:.4g}" for value in values.ravel().tolist())


def _stdout() -> Lines:
    """Importing rich takes longer than many runs, so it is skipped where no style would show."""
    if not (sys.stdout and sys.stdout.isatty()) and not os.environ.get("FORCE_COLOR"):
        return Lines()
    from nncli.report.terminal import Terminal

    return Terminal()


def _show_result(terminal: Lines, result: OutputResult) -> None:
    if result.top is not None:
        show_classes(terminal, result.top)
    elif result.real is None:
        _show_values(terminal, "", result.stored)
    else:
        _show_values(terminal, "stored ", result.stored)
        _show_values(terminal, "real   ", result.real)


def _show_values(terminal: Lines, prefix: str, array: Array) -> None:
    is_long = array.size > MOST_VALUES
    # A long tensor of high rank would fill pages even with every axis cut short.
    shown = array.ravel() if is_long and sum(extent > 1 for extent in array.shape) > 2 else array
    written = np.array2string(
        shown,
        max_line_width=terminal.width - 2,
        separator=", ",
        prefix=prefix,
        threshold=MOST_VALUES,
        formatter={"float_kind": str},
    )
    first, *rest = filter(None, written.splitlines())
    terminal.line_of((prefix, FAINT), first, indent=2)
    for line in rest:
        terminal.line_of(line, indent=2)
    if is_long and array.dtype.kind in "biuf":
        terminal.line_of((_statistics(array), FAINT), indent=2 + len(prefix))


def _statistics(array: Array) -> str:
    finite = array[np.isfinite(array)]
    facts = [counted(array.size, "value")]
    if finite.size:
        low, high, mean = map(float, (finite.min(), finite.max(), finite.mean(dtype=np.float64)))
        facts.append(f"from {low:.6g} to {high:.6g}, mean {mean:.6g}")
    if finite.size < array.size:
        facts.append(f"{array.size - finite.size:,} NaN or infinite")
    return ", ".join(facts)


def _show_verdict(terminal: Lines, verdict: "Judgement") -> None:
    if verdict.mismatch:
        terminal.line_of(("not as expected", BAD), f": {verdict.mismatch.message}", indent=2)
        if 0 < verdict.largest_error < math.inf:
            unit = "stored steps" if verdict.in_steps else "real values"
            size = (
                f"the largest error is {verdict.largest_error:.3g} in {unit}, which --atol bounds"
            )
            terminal.line_of((f"{size}; the SQNR is {verdict.sqnr:.1f} dB", FAINT), indent=2)
    else:
        atol, rtol = verdict.tolerance
        within = f", within atol {atol:.3g} and rtol {rtol:.3g}" if atol or rtol else ", exactly"
        terminal.line_of(("as expected", GOOD), within, indent=2)
