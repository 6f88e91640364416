"""Building extraction with no labels or with some, on tensors. `extractor` runs these steps in order.

1. `windows` and `collar` check an image, find its nodata and resample it to the working pixel size.
2. `radiometry` puts the bands on one scale, and `pixel_features` gives brightness, colour, edges and greenness.
3. `segments` cuts the image into superpixels by `slic` and finds their `adjacency`, and `candidates` joins them into
   possible roofs by `merge_tree`. `measurements` holds both, with their mean features.
4. `evidence` weighs each candidate's shape, colour and shadow, with the sun's azimuth from `sun`.
5. `scoring` picks the segments that are surely roofs, and `training` fits a PU learner to their `segment_features`.
6. `known` revises the confidence, where some footprints are given.
7. `footprints` thresholds the confidence, and `wholes`, `walls` and `party_walls` separate the buildings.

Once buildings are traced, `outlines` fits straight sides to their `rings`, and `ranking` gives each its confidence.
"""
