"""Passes that suit every target. Each takes a program and returns a new one."""
