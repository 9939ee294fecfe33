"""ELF for arm64 and x86-64: reading object files, and linking them."""
