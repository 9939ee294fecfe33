"""The TFLite file itself: what the importer and the exporter both need to know of it."""
