"""Classes, detections, masks and keypoints, as lines of a report and as JSON."""

from collections.abc import Sequence

from nncli.answers import Answer, Detections, ImageOutput, Keypoints, Mask
from nncli.answers.kinds import name_of
from nncli.report.lines import FAINT, HEADING, Lines, Piece
from nncli.report.wording import counted, share
from nncli.tensors import ScoredClass

MOST_BATCH_ITEMS = 8
MOST_ROWS = 40


def show_classes(terminal: Lines, batch: Sequence[Sequence[ScoredClass]]) -> None:
    for item, classes in enumerate(batch[:MOST_BATCH_ITEMS]):
        if len(batch) > 1:
            terminal.line_of((f"item {item}", FAINT), indent=2)
        _show_ranking(terminal, [(f"{c.score:.4f}", c.label, c.position) for c in classes])
    terminal.rest(len(batch) - MOST_BATCH_ITEMS)


def _show_ranking(terminal: Lines, rows: Sequence[tuple[str, str, int]]) -> None:
    width = max((len(score) for score, _, _ in rows), default=0)
    for rank, (score, label, index) in enumerate(rows):
        pieces: list[Piece] = [(label or f"class {index}", "" if rank else HEADING)]
        if label:
            pieces.append((f"  (class {index})", FAINT))
        terminal.line_of(f"{score:>{width}}  ", *pieces, indent=2)


def show_answer(terminal: Lines, answer: Answer, in_photo: bool) -> None:
    units = "in the photo's pixels" if in_photo else "in the model's own units"
    number = "{:z.0f}".format if in_photo else "{:.4g}".format
    match answer:
        case Detections(found=found):
            remark = f"  boxes are left, top, right, bottom, {units}" if found else ""
            terminal.line_of((counted(len(found), "detection"), HEADING), (remark, FAINT))
            rows = [
                (name_of(each), f"{each.score:.2f}", f"[{', '.join(map(number, each.box))}]")
                for each in found
            ]
            _show_columns(terminal, rows)
            if answer.below:
                hidden = f"{answer.below:,} more scored below --min-score {answer.min_score:g}"
                terminal.line_of((hidden, FAINT), indent=2)
            if answer.yolo_layout:
                how = f"decoded as --yolo-layout {answer.yolo_layout}; `adapt --decode-yolo` "
                terminal.line_of((how + "builds that in", FAINT), indent=2)
            elif found:
                terminal.line_of((f"read as --columns {','.join(answer.columns)}", FAINT), indent=2)
        case Mask(segments=segments):
            terminal.line_of(("each class's share of the pixels", FAINT), indent=2)
            ranking = [(share(s.share, 1), s.label, s.class_index) for s in segments[:MOST_ROWS]]
            _show_ranking(terminal, ranking)
            terminal.rest(len(segments) - MOST_ROWS)
        case Keypoints(points=points):
            terminal.line_of(
                (f"{counted(len(points), 'keypoint')} at x, y, {units}", FAINT), indent=2
            )
            rows = [
                (
                    point.label or f"point {index}",
                    "" if point.score is None else f"{point.score:.2f}",
                    f"({number(point.x)}, {number(point.y)})",
                )
                for index, point in enumerate(points)
            ]
            _show_columns(terminal, rows)
        case ImageOutput(pixels=pixels):
            height, width, _ = pixels.shape
            span = f"with {answer.black:g} as black and {answer.white:g} as white"
            terminal.line_of(f"an image {width} wide and {height} high, {span}", indent=2)


def _show_columns(terminal: Lines, rows: Sequence[tuple[str, str, str]]) -> None:
    width = max((len(name) for name, _, _ in rows[:MOST_ROWS]), default=0)
    for name, score, place in rows[:MOST_ROWS]:
        terminal.line_of("  ".join(filter(None, (name.ljust(width), score, place))), indent=2)
    terminal.rest(len(rows) - MOST_ROWS)


def answer_data(answer: Answer) -> dict[str, object]:
    details: dict[str, object]
    match answer:
        case Detections():
            found = [
                {"class": d.class_index, "label": d.label, "score": d.score, "box": d.box}
                for d in answer.found
            ]
            details = {"kind": "detections", "detections": found, "min_score": answer.min_score}
            details |= {"columns": answer.columns, "yolo_layout": answer.yolo_layout}
        case Mask():
            classes = [
                {"class": s.class_index, "label": s.label, "share": s.share}
                for s in answer.segments
            ]
            details = {"kind": "mask", "classes": classes}
        case Keypoints():
            details = {"kind": "keypoints", "keypoints": [p._asdict() for p in answer.points]}
        case ImageOutput():
            details = {"kind": "image", "black": answer.black, "white": answer.white}
    return details | {"outputs": answer.outputs}
