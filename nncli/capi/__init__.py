"""NNAPI's C interface, served by nncli through `libneuralnetworks.so`.

`library` builds that file. Each function in it is a Python function that is marked with
`abi.export`, in the module of its kind of object.
"""
