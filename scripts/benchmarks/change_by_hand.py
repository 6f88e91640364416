"""A from-to map and its table with rasterio and NumPy, as a careful analyst writes it: BEFORE AFTER OUTPUT."""

import sys

import numpy as np
import rasterio


def main(before: str, after: str, output: str) -> None:
    with rasterio.open(before) as first, rasterio.open(after) as second:
        old = first.read(1)
        new = second.read(1)
        profile = first.profile
    codes = 10 * old + new
    codes[(old == 0) | (new == 0)] = 0
    hectares = np.bincount(codes.ravel(), minlength=100) * abs(profile["transform"].determinant) / 10_000
    print(hectares.reshape(10, 10)[1:, 1:])
    with rasterio.open(output, "w", **profile) as target:
        target.write(codes, 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
