"""Running the float model over the samples, to learn each tensor's range."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from nncli.errors import BadData, warn
from nncli.graph import Extractor
from nncli.model import Array, Model
from nncli.rewrite.editing import with_main
from nncli.rewrite.quantizing.quantizer import new_statistics
from nncli.rewrite.quantizing.ranges import Method, Seen
from nncli.tensors import real_values
from nncli.workflows.quantizing.runs import Bench, Inputs, Named, Run, Spool

ALL_KEPT = 256  # samples that are all kept to search with; at most twice as many ever are
HELD_OUT, FEWEST_TO_SPLIT = 4, 8  # one kept sample in four only checks, if there are eight
REAL_INPUTS = "calibrate on real inputs"
OUTLYING = 100  # a sample this many times larger than most would leave them two steps


class Calibration(NamedTuple):
    seen: dict[int, Seen]
    samples: int  # a clip's windows count once
    kept: list[int]  # in the spool
    held_out: list[int]  # those of `kept` that set no range
    unvarying: list[int]  # the inputs that only ever held one value


def _require_finite(model: Model, name: str, inputs: Inputs) -> None:
    for input_name, array in zip(model.inputs, inputs, strict=True):
        if array is not None and array.dtype.kind == "f" and not np.isfinite(array).all():
            raise BadData(f'{name}: input "{input_name}" holds NaN or infinity')


def calibrate(
    bench: Bench,
    prepared: Model,
    samples: Named,
    method: Method,
    spool: Spool,
    checks_rewrites: bool,
    holds_out: bool,
) -> Calibration:
    """With `checks_rewrites` the kept outputs are the source's own, and not those of `prepared`."""
    graph = prepared.main
    statistics = new_statistics(graph, method)
    part = Extractor(graph).extract(range(len(graph.operations)), statistics)
    exposed = bench.compile(with_main(prepared, part.graph))
    source = bench.compile(bench.source) if checks_rewrites else None
    peaks: dict[str, list[float]] = {}
    kept: list[tuple[str, int, bool]] = []
    values_of_inputs: dict[int, set[float]] = {index: set() for index in graph.inputs}
    later = iter(samples)
    first = list(islice(later, FEWEST_TO_SPLIT))
    holds_out &= len(first) == FEWEST_TO_SPLIT
    for count, (name, inputs) in enumerate(chain(first, later), 1):
        _require_finite(bench.source, name, inputs)
        is_kept = len(kept) < _room_after(count)
        is_held_out = holds_out and is_kept and (len(kept) + 1) % HELD_OUT == 0
        given = dict(zip(graph.inputs, bench.inputs_for(prepared, inputs), strict=True))
        results = exposed.run([given[index] for index in part.inputs]).values()
        tensors = given | dict(zip(part.outputs, results, strict=True))
        if not is_held_out:
            for index, record in statistics.items():
                if (values := tensors.get(index)) is not None:
                    record.add(np.atleast_1d(values))
            for index, array in given.items():
                if array is not None and array.size and len(values_of_inputs[index]) < 2:
                    values_of_inputs[index] |= {float(array.min()), float(array.max())}
        peak = list(map(_peak, inputs))
        peaks[name] = list(map(max, peak, peaks.get(name, peak)))
        if is_kept:
            outputs = (
                bench.outputs(source, inputs)
                if source
                else [real_values(np.asarray(tensors[i]), graph.operands[i]) for i in graph.outputs]
            )
            kept.append((name, spool.append(Run(inputs, outputs)), is_held_out))
    unvarying = _unvarying(values_of_inputs)
    outliers = _outliers(bench.source, peaks, method)
    kept = [each for each in kept if each[0] not in outliers]
    seen = {
        index: record.with_headroom if index in graph.outputs else record.seen
        for index, record in statistics.items()
    }
    held_out = [number for _, number, is_held_out in kept if is_held_out]
    return Calibration(seen, len(peaks), [number for _, number, _ in kept], held_out, unvarying)


def _room_after(count: int) -> float:
    """How many of so many samples may be kept: all at first, and then ever fewer."""
    return count if count <= ALL_KEPT else 2 * ALL_KEPT - ALL_KEPT**2 / count


def keep(bench: Bench, samples: Named, spool: Spool) -> list[int]:
    """Spools samples that only serve to measure."""
    source, kept = bench.compile(bench.source), []
    for name, inputs in samples:
        _require_finite(bench.source, name, inputs)
        kept.append(spool.append(Run(inputs, bench.outputs(source, inputs))))
    return kept


def _unvarying(values_of_inputs: dict[int, set[float]]) -> list[int]:
    """The inputs that held one value, beside others that varied."""
    found = [index for index, values in values_of_inputs.items() if len(values) == 1]
    if not found or any(len(values) > 1 for values in values_of_inputs.values()):
        return found
    if not any(map(any, values_of_inputs.values())):
        raise BadData("the calibration samples hold only 0, so they show no range", REAL_INPUTS)
    warn(
        f"the calibration samples hold only one value, so the result suits no other; {REAL_INPUTS}"
    )
    return []


def _peak(array: Array | None) -> float:
    if array is None or array.dtype.kind != "f":
        return 0.0
    return float(np.abs(array).max(initial=0))


def _outliers(model: Model, peaks: dict[str, list[float]], method: Method) -> set[str]:
    table, names = np.array(list(peaks.values())), list(peaks)
    usual = np.quantile(table, 0.75, axis=0, method="higher")
    rows, columns = np.nonzero((table > OUTLYING * usual) & (usual > 0))
    if rows.size:
        row, column = rows[0], columns[0]
        fact = (
            f'{names[row]}: input "{list(model.inputs)[column]}" reaches {table[row, column]:.3g}, '
            f"where most samples stay within {usual[column]:.3g}"
        )
        if method is not Method.PERCENTILE:
            fix = "check that sample and remove it, or give --range percentile to clip it"
            raise BadData(f"{fact}, so 8 bits would leave them nothing", fix)
        warn(f"{fact}; it is clipped, and left out of the measurements")
    return {names[row] for row in rows}


def covering_all_pixels(
    model: Model, seen: dict[int, Seen], names: Collection[str]
) -> dict[int, Seen]:
    """Widens each of these image inputs' range to exactly 0 to 1.

    An image is read from 0 to 1 for a float input, and from 0 to 255 for an 8-bit one. The two
    agree only with that range, however dark the calibration images were.
    """
    return seen | {
        index: replace(each, lows=np.zeros_like(each.lows), highs=np.ones_like(each.highs))
        for name, index in zip(model.inputs, model.main.inputs, strict=True)
        if name in names and (each := seen.get(index)) and 0 <= each.range[0] <= each.range[1] <= 1
    }
