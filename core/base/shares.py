"""How long work is divided."""

from dataclasses import dataclass

MANY = 16
"""Shares. With fewer, each may well have a worker to itself, and equal ones finish soonest."""


@dataclass(frozen=True)
class Share:
    """One of `count` parts of the markers, the chromosomes or the splits. The default is all of them."""

    index: int = 0
    count: int = 1

    def of(self, units: int) -> range:
        """The last two of many shares are smaller, so that no worker waits long for another at the end."""
        full = 3 if self.count >= MANY and units >= 3 * self.count else 1
        sizes = [min(full, left) for left in range(self.count, 0, -1)]
        start, stop = (units * sum(sizes[:end]) // sum(sizes) for end in (self.index, self.index + 1))
        return range(start, stop)
