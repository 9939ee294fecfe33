"""From a TFLite file to a model."""
