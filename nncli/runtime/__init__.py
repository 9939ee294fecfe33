"""Choosing devices, partitioning a model among them, and running it."""

from nncli.runtime.execution.compilation import CompiledModel, Compiler, compile
from nncli.runtime.planning.planner import Plan, Planner, Step

__all__ = ["CompiledModel", "Compiler", "Plan", "Planner", "Step", "compile"]
