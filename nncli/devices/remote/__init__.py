"""Real devices: those of an NNAPI on a phone or in a local library, and a phone's CPU.

Their code runs in the runner, a small program that only makes the calls that a script lists.
"""
