"""Writing an operation that NNAPI lacks with those that it has, at fixed or open sizes."""
