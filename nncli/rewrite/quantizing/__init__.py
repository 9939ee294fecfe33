"""From a float model to an 8-bit one: ranges, the plan, and the new graph."""
