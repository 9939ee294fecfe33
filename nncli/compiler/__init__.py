"""Compiles a graph to shape-specialised vector code, for any target. See docs/compiler.md."""
