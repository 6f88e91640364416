"""Patches, the connected pixels of one class: merging the small ones, and tracing them as polygons."""
