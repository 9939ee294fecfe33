"""Compiles a whole model to a static C library. See docs/leaving-nnapi.md."""
