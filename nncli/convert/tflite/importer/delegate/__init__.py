"""A file as TFLite's NNAPI delegate hands it to NNAPI.

The facts are those of nnapi_delegate.cc in LiteRT 2.2.0, with its default options.
"""
