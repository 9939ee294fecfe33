"""The .nnm file. formats/nnm.md is its specification."""

from nncli.container.framing import decode, digest, dumps, pieces, write

__all__ = ["decode", "digest", "dumps", "pieces", "write"]
