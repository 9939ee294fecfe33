"""An Android archive: a Java class, over a shared library for phones and one for emulators."""
