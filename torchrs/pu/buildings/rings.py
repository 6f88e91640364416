"""Fitting straight sides, or an ellipse, to rings that run along the sides of pixels. These loops run on the host.

Lengths are in metres. The sides are chosen by dynamic programming, for the least squared distance from the ring plus
a price for each. `moments` are the running sums along a ring of 1, x, y, xx, xy and yy, weighted by length, so the
squared distance of any stretch from a line costs a few operations.
"""

import numpy as np

from torchrs.core.compiling import compiled
from torchrs.ops.jit import inline

# A side runs along the main direction, across it, or in a direction of its own.
_ALONG, _ACROSS, _FREE = 0, 1, 2
# The search backwards for a side's start ends once the best line's error is this many times a side's price.
_HOPELESS = 12
# Details of about this size are kept, or of so many pixels if that is more.
_DETAIL_METRES, _DETAIL_PIXELS = 1.5, 2.5
# A free side costs as much as this many others in a square outline, and this share of one in a simple outline.
_FREE_PRICE, _SIMPLE_PRICE = 6.0, 0.25
# So many main directions are tried first.
_DIRECTIONS = 12
# A round or skewed outline is kept where it is this many times nearer to the pixels, in mean squared distance.
_CLEARLY = 2.0
# A skewed outline is kept only if the pixels follow its sides about this closely.
_STRAIGHT_PIXELS = 0.4
# The mean squared distance from an ellipse is less than this share of a round outline's area.
_ROUND = 0.0012
_LEAST_COURTYARD_M2 = 12


@inline
def _scatter(moments: np.ndarray, start: int, stop: int) -> tuple[float, float, float]:
    """Of a stretch about its mean: xx + yy, xx - yy and 2 xy, all halved."""
    length = moments[stop, 0] - moments[start, 0]
    x = moments[stop, 1] - moments[start, 1]
    y = moments[stop, 2] - moments[start, 2]
    xx = moments[stop, 3] - moments[start, 3] - x * x / length
    xy = moments[stop, 4] - moments[start, 4] - x * y / length
    yy = moments[stop, 5] - moments[start, 5] - y * y / length
    return (xx + yy) / 2, (xx - yy) / 2, xy


@inline
def _running_moments(ring: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The (stops, 6) moments and the (stops, 2) places of stops about `spacing` apart, around (corners + 1, 2).

    The ring runs along the sides of pixels. The stops start and end at the corner that is farthest from the origin.
    """
    corners = len(ring) - 1
    first = np.argmax(ring[:, 0] ** 2 + ring[:, 1] ** 2)
    lengths = np.hypot(ring[1:, 0] - ring[:-1, 0], ring[1:, 1] - ring[:-1, 1])
    most = int(3 * lengths.sum() / spacing) + 3
    moments = np.zeros((most, 6))
    places = np.empty((most, 2))
    places[0] = ring[first]
    sums = np.zeros(6)
    stops = 1
    for turn in range(corners):
        corner = (first + turn) % corners
        pieces = int(np.ceil(2 * lengths[corner] / spacing))
        step_x = (ring[corner + 1, 0] - ring[corner, 0]) / pieces
        step_y = (ring[corner + 1, 1] - ring[corner, 1]) / pieces
        for piece in range(pieces):
            x = ring[corner, 0] + (piece + 0.5) * step_x
            y = ring[corner, 1] + (piece + 0.5) * step_y
            for column, value in enumerate((1.0, x, y, x * x, x * y, y * y)):
                sums[column] += value * lengths[corner] / pieces
            is_last = turn == corners - 1 and piece == pieces - 1
            if is_last or sums[0] - moments[stops - 1, 0] >= 0.75 * spacing:
                moments[stops] = sums
                places[stops, 0] = x + step_x / 2
                places[stops, 1] = y + step_y / 2
                stops += 1
    return moments[:stops], places[:stops]


@inline
def _best_sides(moments: np.ndarray, angles: np.ndarray, price: float, free_price: float) -> np.ndarray:
    """The (sides, 3) start, stop and kind of the sides with the least error and price, at the best of some angles.

    Sides along and across the main direction cost `price`, and alternate. Free ones cost `free_price`.
    """
    stops = len(moments)
    cosines = np.cos(2 * angles)
    sines = np.sin(2 * angles)
    # For each stop, kind of the side that ends there, and angle: the least cost, and that side's start.
    cost = np.full((stops, 3, len(angles)), np.inf)
    start_of = np.zeros((stops, 3, len(angles)), np.int64)
    cost[0] = 0
    for stop in range(1, stops):
        for start in range(stop - 1, -1, -1):
            spread, cosine, sine = _scatter(moments, start, stop)
            least_error = spread - np.sqrt(cosine**2 + sine**2)
            if least_error > _HOPELESS * min(price, free_price) and start < stop - 1:
                break
            for at in range(len(angles)):
                aligned = cosine * cosines[at] + sine * sines[at]
                before_along = min(cost[start, _ACROSS, at], cost[start, _FREE, at])
                before_across = min(cost[start, _ALONG, at], cost[start, _FREE, at])
                totals = (
                    before_along + spread - aligned + price,
                    before_across + spread + aligned + price,
                    min(before_along, before_across) + least_error + free_price,
                )
                for kind in range(3):
                    is_better = totals[kind] < cost[stop, kind, at]
                    start_of[stop, kind, at] = start if is_better else start_of[stop, kind, at]
                    cost[stop, kind, at] = min(totals[kind], cost[stop, kind, at])

    kind, at = divmod(int(np.argmin(cost[-1])), len(angles))
    sides = np.empty((stops, 3), np.int64)
    first = stops
    stop = stops - 1
    while stop:
        start = start_of[stop, kind, at]
        first -= 1
        sides[first, 0], sides[first, 1], sides[first, 2] = start, stop, kind
        if kind != _FREE:
            cost[start, kind, at] = np.inf
        kind = int(np.argmin(cost[start, :, at]))
        stop = start
    return sides[first:]


@inline
def _main_direction(moments: np.ndarray, sides: np.ndarray) -> float:
    """The angle at which the sides along and across it fit best."""
    cosines = sines = 0.0
    for start, stop, kind in sides:
        if kind != _FREE:
            _, cosine, sine = _scatter(moments, start, stop)
            cosines += cosine if kind == _ALONG else -cosine
            sines += sine if kind == _ALONG else -sine
    return np.arctan2(sines, cosines) / 2


@inline
def _corners_of(
    moments: np.ndarray, places: np.ndarray, sides: np.ndarray, angle: float, reach: float
) -> tuple[np.ndarray, float]:
    """The (corners, 2) where the sides meet, and the mean squared distance of the curve from the sides.

    Two sides that would meet farther than `reach` from where they part are joined by a step instead.
    """
    count = len(sides)
    # Each side's unit normal, and its distance from the origin along that.
    lines = np.empty((count, 3))
    error = 0.0
    for side, (start, stop, kind) in enumerate(sides):
        spread, cosine, sine = _scatter(moments, start, stop)
        direction = np.arctan2(sine, cosine) / 2 if kind == _FREE else angle + kind * np.pi / 2
        error += spread - cosine * np.cos(2 * direction) - sine * np.sin(2 * direction)
        length = moments[stop, 0] - moments[start, 0]
        x = moments[stop, 1] - moments[start, 1]
        y = moments[stop, 2] - moments[start, 2]
        lines[side, 0] = -np.sin(direction)
        lines[side, 1] = np.cos(direction)
        lines[side, 2] = (lines[side, 0] * x + lines[side, 1] * y) / length

    corners = np.empty((2 * count, 2))
    found = 0
    for side in range(count):
        a, b, c = lines[side - 1]
        d, e, f = lines[side]
        x, y = places[sides[side, 0]]
        sine = a * e - b * d
        meet_x = (c * e - b * f) / sine
        meet_y = (a * f - c * d) / sine
        if abs(sine) > 1 - 1e-9 or np.hypot(meet_x - x, meet_y - y) < reach:
            corners[found, 0], corners[found, 1] = meet_x, meet_y
            found += 1
            continue
        for normal_x, normal_y, distance in ((a, b, c), (d, e, f)):
            beyond = normal_x * x + normal_y * y - distance
            corners[found, 0], corners[found, 1] = x - beyond * normal_x, y - beyond * normal_y
            found += 1
    return corners[:found], error / moments[-1, 0]


@inline
def _equal_ellipse(ring: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The ellipse with a ring's moments, and the mean squared distance of some places from that ellipse.

    The ellipse is a centre, and the (2, 2) matrix whose rows are its two half axes.
    """
    area = x = y = xx = xy = yy = 0.0
    for corner in range(len(ring) - 1):
        a, b = ring[corner, 0], ring[corner, 1]
        c, d = ring[corner + 1, 0], ring[corner + 1, 1]
        triangle = (a * d - c * b) / 2
        area += triangle
        x += triangle * (a + c) / 3
        y += triangle * (b + d) / 3
        xx += triangle * (a * a + a * c + c * c) / 6
        xy += triangle * (2 * a * b + a * d + c * b + 2 * c * d) / 12
        yy += triangle * (b * b + b * d + d * d) / 6
    x, y = x / area, y / area
    xx, xy, yy = xx / area - x * x, xy / area - x * y, yy / area - y * y
    angle = np.arctan2(2 * xy, xx - yy) / 2
    cosine, sine = np.cos(angle), np.sin(angle)
    long = 2 * np.sqrt((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy))
    short = abs(area) / (np.pi * long)
    error = 0.0
    for place in range(len(places)):
        right, down = places[place, 0] - x, places[place, 1] - y
        along = (right * cosine + down * sine) / long
        across = (down * cosine - right * sine) / short
        radius = np.hypot(along, across)
        error += ((radius - 1) * radius / np.hypot(along / long, across / short)) ** 2
    axes = np.array([[long * cosine, long * sine], [-short * sine, short * cosine]])
    return np.array([x, y]), axes, error / len(places)


@inline
def _around_ellipse(centre: np.ndarray, axes: np.ndarray, pixels: float) -> np.ndarray:
    """(corners, 2) with the area of an ellipse of so many pixels, and within about a quarter of a pixel of it."""
    count = 4 * max(4, int(np.ceil(0.8 * pixels**0.25)))
    step = 2 * np.pi / count
    scale = np.sqrt(step / np.sin(step))
    corners = np.empty((count, 2))
    for corner in range(count):
        for axis in range(2):
            spoke = np.cos(corner * step) * axes[0, axis] + np.sin(corner * step) * axes[1, axis]
            corners[corner, axis] = centre[axis] + scale * spoke
    return corners


@inline
def _fit_ring(ring: np.ndarray, area: float, pixel: float, is_square: bool, angle: float) -> tuple[np.ndarray, float]:
    """The (corners, 2) for a ring around the origin, and its main direction. That is kept unless it is NaN."""
    # A shed must keep its four sides, and a hall needs no notch for each of its gutters.
    usual = max(_DETAIL_METRES, _DETAIL_PIXELS * pixel) * max(area / 400, 1) ** 0.12
    detail = min(usual, np.sqrt(area) / 4)
    price = detail**3
    moments, places = _running_moments(ring, max(0.8 * detail, pixel))
    free_sides = _best_sides(moments, np.zeros(1), np.inf, price if is_square else _SIMPLE_PRICE * price)
    free, free_error = _corners_of(moments, places, free_sides, 0.0, 1.5 * detail)
    if not is_square:
        return free, angle

    is_given = not np.isnan(angle)
    if not is_given:
        # Every other stop is enough to find the direction.
        coarse = moments[(len(moments) - 1) % 2 :: 2].copy()
        angles = np.arange(_DIRECTIONS) * (np.pi / 2 / _DIRECTIONS)
        angle = _main_direction(coarse, _best_sides(coarse, angles, price, _FREE_PRICE * price))
    sides = _best_sides(moments, np.full(1, angle), price, _FREE_PRICE * price)
    if not is_given:
        angle = _main_direction(moments, sides)
    corners, error = _corners_of(moments, places, sides, angle, 3 * detail)
    # The steps of the pixels give even a perfect fit about this error.
    if error < _CLEARLY * pixel**2 / 12:
        return corners, angle

    is_straight = free_error < (_STRAIGHT_PIXELS * pixel) ** 2 + (detail / 5) ** 2
    # With many corners, free sides would fit any blot.
    margin = _CLEARLY * max(len(free) / 4, 1) ** 2
    if is_straight and len(free) <= len(corners) and margin * free_error < error:
        corners, error = free, free_error
    centre, axes, round_error = _equal_ellipse(ring, places)
    # An ellipse has the freedom of a rectangle, so against more corners than that it need not win clearly.
    margin = _CLEARLY * (4 / max(len(corners), 4)) ** 1.5
    if margin * round_error < error and round_error < _ROUND * area:
        corners = _around_ellipse(centre, axes, area / pixel**2)
    return corners, angle


@compiled
def fit_rings(
    points: np.ndarray, starts: np.ndarray, owners: np.ndarray, pixel_sizes: np.ndarray, is_square: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The (corners, 2) of the fitted rings, and the (rings,) number that each has. Tiny holes have none.

    Args:
        points, starts: (points, 2) closed rings end to end, and (rings + 1,) where each starts.
        owners: (rings,) the polygon of each. Its holes follow its shell, and take the shell's main direction.
        pixel_sizes: (polygons,).
    """
    fitted = np.empty((2 * len(points), 2))
    counts = np.zeros(len(owners), np.int64)
    found = 0
    angle = np.nan
    for number in range(len(owners)):
        ring = points[starts[number] : starts[number + 1]].copy()
        x, y = ring[1:, 0].mean(), ring[1:, 1].mean()
        area = 0.0
        for corner in range(len(ring)):
            ring[corner, 0] -= x
            ring[corner, 1] -= y
            if corner:
                area += (ring[corner - 1, 0] * ring[corner, 1] - ring[corner, 0] * ring[corner - 1, 1]) / 2
        if number == 0 or owners[number] != owners[number - 1]:
            angle = np.nan
        elif abs(area) < _LEAST_COURTYARD_M2:
            continue
        corners, angle = _fit_ring(ring, abs(area), pixel_sizes[owners[number]], is_square, angle)
        # A fit with no area is none, and nor is one with far more corners than the pixels have.
        if not 2 < len(corners) <= 2 * len(ring):
            corners = ring[1:]
        counts[number] = len(corners)
        for corner in range(len(corners)):
            fitted[found, 0] = corners[corner, 0] + x
            fitted[found, 1] = corners[corner, 1] + y
            found += 1
    return fitted[:found], counts
