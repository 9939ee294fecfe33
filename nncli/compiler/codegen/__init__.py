"""From scheduled layers to LLVM IR and machine code."""
