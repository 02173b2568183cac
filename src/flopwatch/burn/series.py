"""Readings over time, in bounded space however long the burn is."""

from collections.abc import Mapping

MOST_POINTS = 64


class Series:
    """A series of readings, in bounded space.

    Each point is the mean of some readings. When it is full, neighbours are merged in pairs.
    """

    def __init__(self) -> None:
        self._points: list[dict[str, tuple[float, int]]] = []
        """For each name, the sum and the number of its values."""
        self._each, self._count = 1, 0
        self._means: dict[str, list[float | None]] = {}

    def add(self, reading: Mapping[str, float | None]) -> None:
        point = {name: (value, 1) for name, value in reading.items() if value is not None}
        if self._count % self._each:
            point = _merged(self._points.pop(), point)
        elif len(self._points) == MOST_POINTS:
            self._points = [*map(_merged, self._points[::2], self._points[1::2])]
            self._each *= 2
        self._points.append(point)
        self._count += 1
        self._means = {}

    def __getitem__(self, name: str) -> list[float | None]:
        """The means, to six digits. None stands for a point without the reading."""
        if name not in self._means:
            sums = (point.get(name) for point in self._points)
            self._means[name] = [each and float(f"{each[0] / each[1]:.6g}") for each in sums]
        return self._means[name]

    def known(self, name: str) -> list[float]:
        return [value for value in self[name] if value is not None]


def _merged(*points: dict[str, tuple[float, int]]) -> dict[str, tuple[float, int]]:
    merged: dict[str, tuple[float, int]] = {}
    for point in points:
        for name, (value, count) in point.items():
            total, number = merged.get(name, (0.0, 0))
            merged[name] = total + value, number + count
    return merged
