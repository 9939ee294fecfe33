"""The report of `nncli bench`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nncli.devices.address import ON_PHONE
from nncli.errors import in_subgraph
from nncli.model import short_type
from nncli.report.messages import show_error
from nncli.report.terminal import FAINT, HEADING, NAME, Piece, Terminal
from nncli.report.wording import (
    byte_size,
    counted,
    duration,
    index_ranges,
    share,
    tallied,
)
from nncli.runtime.profiling import ProfileEntry
from nncli.workflows.bench import Benchmark, ModelTimings

SLOWEST = 15


def show_bench(models: Sequence[ModelTimings], threads: int) -> None:
    terminal, several = Terminal(), len(models) > 1
    results = [result for model in models for result in model.results]
    for model in (model for model in models if model.results):
        size = f" ({byte_size(model.bytes)})" if several else ""
        terminal.line_of((str(model.path), HEADING), f"{size} on {counted(threads, 'thread')}")
        terminal.line()
        _show_latencies(terminal, model.results, results)
        for result in model.results:
            if result.profile is not None:
                _show_profile(terminal, result.device, result.profile)
        terminal.line()
    if results:
        terminal.line_of((_whose_timings(results), FAINT))
    for model in models:
        for device, error in model.failures.items():
            error.locate(f"{model.path}: {device}" if several else device)
            show_error(error)


def _whose_timings(results: Sequence[Benchmark]) -> str:
    phone = next((result.phone for result in results if result.phone), None)
    if phone is None:
        return "These are this machine's timings, and not a phone's."
    names = (name for result in results for name in result.device.split(" + "))
    others = "" if all(name.startswith(ON_PHONE) for name in names) else " The others ran here."
    return f"The adb: devices' timings are the phone's, by its own clock: {phone}.{others}"


def _show_latencies(
    terminal: Terminal, results: Sequence[Benchmark], of_all_models: Sequence[Benchmark]
) -> None:
    first, has_rivals = of_all_models[0].median_seconds, len(of_all_models) > 1

    def row(result: Benchmark) -> list[Piece]:
        cells: list[Piece] = [
            (result.device, NAME),
            duration(result.compile_seconds),
            (duration(result.median_seconds), HEADING),
            duration(result.p90_seconds),
            f"{result.per_second:,.{0 if result.per_second >= 100 else 1}f}",
            f"{result.runs:,}",
        ]
        return [*cells, f"{result.median_seconds / first:.2f}×"] if has_rivals else cells

    headers = ["device", ">compile", ">median", ">p90", ">per second", ">runs"]
    terminal.table([*headers, ">time"] if has_rivals else headers, map(row, results))
    for result in results:
        if result.transport_seconds is not None:
            extra = duration(result.transport_seconds)
            terminal.line_of(
                (f"{result.device}: each run took {extra} more in transport", FAINT), indent=2
            )


def _show_profile(terminal: Terminal, device: str, entries: Sequence[ProfileEntry]) -> None:
    whole = sum(entry.seconds for entry in entries)

    def figures(group: Sequence[ProfileEntry]) -> list[Piece]:
        seconds = sum(entry.seconds for entry in group)
        work = sum(entry.multiply_accumulates for entry in group)
        rate = f"{work / seconds / 1e9:.2f}" if work and seconds else ""
        return [duration(seconds), share(seconds, whole), rate]

    by_kind = defaultdict(list)
    for entry in entries:
        by_kind[_kind(entry)].append(entry)
    kinds = sorted(by_kind.items(), key=lambda kind: -sum(entry.seconds for entry in kind[1]))
    headers = [">time", ">share", ">GMAC/s"]
    is_fused = any(len(entry.types) > 1 for entry in entries)
    terminal.heading(f"{device}, by type", "+ marks operations that are fused" if is_fused else "")
    terminal.table(
        ["type", ">count", *headers],
        ([kind, f"{len(group):,}", *figures(group)] for kind, group in kinds),
    )
    if len(entries) > len(kinds):
        slowest = sorted(entries, key=lambda entry: -entry.seconds)[:SLOWEST]
        terminal.heading(f"{device}, slowest first")
        terminal.table(
            ["operations", "type", *headers],
            ([_place(entry), _kind(entry), *figures([entry])] for entry in slowest),
        )
        terminal.rest(len(entries) - SLOWEST)


def _kind(entry: ProfileEntry) -> str:
    if len(entry.types) > 4:
        return tallied(Counter(entry.types), most=2)
    return " + ".join(map(short_type, entry.types)) or "input and output"


def _place(entry: ProfileEntry) -> str:
    return in_subgraph(entry.subgraph, index_ranges(entry.operations, most=3))
