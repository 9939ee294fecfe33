"""From a model to a TFLite file."""
