"""Passes for one target: the storage of activations, tiles, packed weights and Winograd."""

from __future__ import annotations

from functools import partial

from nncli.compiler.ir.layers import Depthwise, MatMul, Product, Program
from nncli.compiler.schedule.bands import schedule_chain
from nncli.compiler.schedule.chains import find_chains
from nncli.compiler.schedule.depth_split import split_depth
from nncli.compiler.schedule.depthwise import tile_depthwise
from nncli.compiler.schedule.late_products import prepare_late_products
from nncli.compiler.schedule.matmul import has_few_outliers, tile_matmul
from nncli.compiler.schedule.relaxed import with_halves
from nncli.compiler.schedule.requantization import SumPlan, plan_sums
from nncli.compiler.schedule.scheduler import Scheduler
from nncli.compiler.schedule.small_weights import has_small_weights
from nncli.compiler.schedule.winograd import tile_winograd, winograd_tile
from nncli.compiler.targets.target import FLOAT_PRODUCT, SMALL_WEIGHTS, DotProduct, Target


def schedule(program: Program, target: Target) -> Program:
    """Replaces each product with layers that the target's kernels compute."""
    program = prepare_late_products(program, target)
    build = Scheduler(target, program)
    chains = {at: chain for chain in find_chains(program, target) for at in chain.positions}
    for position, step in enumerate(program.steps):
        if chain := chains.get(position):
            if position == chain.positions[-1]:
                schedule_chain(build, chain, partial(_tile, build))
        elif isinstance(step, Product):
            build.origins = step.origins
            _tile(build, step)
        else:
            build.steps.append(step)
    return build.finish(program)


def _tile(build: Scheduler, layer: Product) -> None:
    target = build.target
    dot = _dot_product(target, layer)
    plan = plan_sums(target, layer, dot)
    if isinstance(layer, Depthwise):
        tile_depthwise(build, *with_halves(target, layer, dot, plan))
        return
    assert isinstance(layer, MatMul)
    direct = partial(_tile_directly, build, layer, dot, plan)
    # Only some targets would transform integer weights, so they could not share them.
    may_transform = dot is FLOAT_PRODUCT or not target.shares_weights
    if may_transform and (tile := winograd_tile(target, layer, dot, plan)):
        tile_winograd(build, layer, dot, plan, tile, direct)
    else:
        direct()


def _tile_directly(build: Scheduler, layer: MatMul, dot: DotProduct, plan: SumPlan) -> None:
    layer, dot, plan = with_halves(build.target, layer, dot, plan)
    if dot is FLOAT_PRODUCT and not build.is_in_band:
        for part in split_depth(layer, build.target):
            tile_matmul(build, part, dot, SumPlan(part.bias))
    else:
        tile_matmul(build, layer, dot, plan)


def _dot_product(target: Target, layer: Product) -> DotProduct:
    if layer.input.dtype.kind == "f":
        return FLOAT_PRODUCT
    # A product of bytes needs the zero points folded into constants.
    is_constant = layer.weights.is_constant and layer.bias.is_constant
    takes_bytes = is_constant and layer.input.element.is_quantized
    if takes_bytes and has_small_weights(target, layer):
        return SMALL_WEIGHTS
    if takes_bytes and target.shares_weights and isinstance(layer, MatMul):
        takes_bytes = has_few_outliers(layer.weights)  # their extra steps are not shared
    return target.integer_products[0 if takes_bytes else -1]
