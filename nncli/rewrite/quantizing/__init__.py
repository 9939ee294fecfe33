"""From a float model to an 8-bit one: prepare it, learn ranges, plan scales, build the graph."""
