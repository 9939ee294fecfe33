"""The compiler's intermediate representation: layers that read and write views of buffers."""
