"""The results of specs as JUnit XML, which CI servers read."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from nncli.checking.case import Status
from nncli.checking.specs.running import CaseResult
from nncli.files import write_atomically


def write_junit(results: Sequence[CaseResult], path: Path) -> None:
    """One suite for each spec file. A mistake in a spec is an error, and not a failure."""
    root = Element("testsuites", name="nncli test", attrib=_totals(results))
    for spec, group in groupby(results, key=lambda result: result.spec):
        of_spec = list(group)
        suite = SubElement(root, "testsuite", name=_safe(spec), attrib=_totals(of_spec))
        for result in of_spec:
            _add_case(suite, result)
    indent(root)
    with write_atomically(path) as file:
        ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _tag(result: CaseResult) -> str | None:
    if result.status is Status.FAILED:
        return "failure" if result.name else "error"
    return "skipped" if result.status is Status.SKIPPED else None


def _totals(results: Sequence[CaseResult]) -> dict[str, str]:
    tags = Counter(map(_tag, results))
    return {
        "tests": str(len(results)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "skipped": str(tags["skipped"]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }


def _add_case(suite: Element, result: CaseResult) -> None:
    case = SubElement(
        suite,
        "testcase",
        name=_safe(result.name or result.spec.name),
        classname=_safe(result.spec),
        file=_safe(result.spec),
        time=f"{result.seconds:.3f}",
    )
    if result.line:
        case.set("line", str(result.line))
    if tag := _tag(result):
        detail = SubElement(case, tag, message=_safe(result.message))
        detail.text = _safe(f"{result.place}: {result.message}")


def _safe(text: object) -> str:
    """XML has no way to hold most control characters."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))
