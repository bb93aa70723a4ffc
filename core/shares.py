"""How long work is divided."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Share:
    """One of `count` parts of the markers, the chromosomes or the splits. The default is all of them."""

    index: int = 0
    count: int = 1

    def of(self, units: int) -> range:
        return range(units * self.index // self.count, units * (self.index + 1) // self.count)
