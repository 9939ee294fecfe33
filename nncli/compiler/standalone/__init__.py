"""Compiles a whole model to a static C library. See docs/shipping.md."""
