"""Importing ONNX models.

`loading` reads the file, `analysis` infers every type and folds constants, and `importer` turns
each remaining node into standard operations with the `lowerings`, or else into an `extension`
operation.

Open extents are formulas. The model's own arithmetic on them folds in `formulas`, and the writer
of `rewrite.composing` computes at run time only what a lowering asks for.
"""
