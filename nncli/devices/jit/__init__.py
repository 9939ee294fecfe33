"""`cpu-jit`: runs what the compiler makes of a graph, in this process. See docs/compiler.md."""
