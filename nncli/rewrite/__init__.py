"""From a model to a model: adapting to a device, folding, cutting and quantizing.

Importing this package loads nothing, so that an importer pays only for the rewrites that it uses.
"""
