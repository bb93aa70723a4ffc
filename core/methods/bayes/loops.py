"""The compiled loops over the markers.

A dosage is a code of 8 `bits` or of 4. Four neighbouring markers make a block, which has a word for each individual,
and in it a byte for each marker. With 4 bits, two blocks share their words. A sweep takes a block at once: one pass
over the individuals gives its products with the residuals, and its cross-products then correct each marker for the
changes in those before it. The draws are exactly those of one marker at a time.
"""

import math

import numpy as np

from kinfold.core.base.arrays import LINE, Array, Floats, Ints
from kinfold.core.base.compiled import compiled, fused, prefetch

BLOCK = 4
OVERSHOOT = -0.5
"""An effect that stays in its class is drawn with this correlation to its last value, given the others (Adler 1981).
It keeps its distribution, and the errors of successive sweeps partly cancel."""
AHEAD = 3
STRETCH = 512
"""While a block is read, that `AHEAD` of it is sent for, a `STRETCH` of individuals at a time. Sent for all at once, it
would hold up the reading."""

Four = tuple[np.float32, np.float32, np.float32, np.float32]


@fused
def _place(block: int, bits: int) -> tuple[int, int]:
    """A block's row of the words, and the bits of each byte that are its own."""
    return block * bits >> 3, (2**bits - 1) << (block * bits & 7)


@fused
def _unpacked(word: int, mask: int) -> Four:
    """The four codes, each times a power of two: left where they lie, they need no shift."""
    return (
        np.float32(np.int32(word & np.uint32(mask))),
        np.float32(np.int32(word & np.uint32(mask << 8))),
        np.float32(np.int32(word & np.uint32(mask << 16))),
        np.float32(np.int32((word >> 24) & np.uint32(mask))),
    )


@fused
def _per_unit(mask: int) -> Four:
    """What takes those back to the codes."""
    least = np.float32(1 / (mask & -mask))
    return least, least * np.float32(2**-8), least * np.float32(2**-16), least


@compiled
def pack(
    W: Floats, means: Floats, ploidy: int, steps: int, bits: int, words: Array, centres: Floats, signs: Floats
) -> None:
    """From centred dosages W (markers, individuals) to codes, with `steps` to a copy of the allele, and their means.

    Each marker counts the allele of which the first individual who differs from the mean has more. A file's choice of
    allele then changes no draw.
    """
    for j in range(len(W)):
        row = W[j]
        first = 0
        while first < len(row) - 1 and abs(row[first]) < 1e-4:
            first += 1
        signs[j] = -1 if row[first] < 0 else 1
        slope = np.float32(signs[j] * steps)
        middle = np.float32(steps * (means[j] if signs[j] > 0 else ploidy - means[j]))
        place, mask = _place(j // BLOCK, bits)
        unit = np.uint32((mask & -mask) << 8 * (j % BLOCK))
        most = np.float32(2**bits - 1)
        target = words[place]
        total = 0
        for i in range(len(row)):
            code = np.int32(min(max(np.rint(middle + slope * row[i]), np.float32(0)), most))
            target[i] |= code * unit
            total += int(code)
        centres[j] = total / len(row)


@fused
def cross_products(words: Array, bits: int, centres: Floats, weights: Floats, out: Floats) -> None:
    """out[j] is Σ ω xj xk for the markers k of j's block, up to j itself, and last Σ ω xj. The x are centred."""
    for j in range(0, len(centres), BLOCK):
        row, mask = _place(j // BLOCK, bits)
        u0, u1, u2, u3 = _per_unit(mask)
        m0, m1, m2, m3 = centres[j], centres[j + 1], centres[j + 2], centres[j + 3]
        s0 = s1 = s2 = s3 = c00 = c10 = c11 = c20 = c21 = c22 = c30 = c31 = c32 = c33 = np.float32(0)
        for i in range(len(weights)):
            x0, x1, x2, x3 = _unpacked(words[row, i], mask)
            x0, x1, x2, x3 = u0 * x0 - m0, u1 * x1 - m1, u2 * x2 - m2, u3 * x3 - m3
            w0, w1, w2, w3 = weights[i] * x0, weights[i] * x1, weights[i] * x2, weights[i] * x3
            s0, c00 = s0 + w0, c00 + w0 * x0
            s1, c10, c11 = s1 + w1, c10 + w1 * x0, c11 + w1 * x1
            s2, c20, c21, c22 = s2 + w2, c20 + w2 * x0, c21 + w2 * x1, c22 + w2 * x2
            s3, c30, c31, c32, c33 = s3 + w3, c30 + w3 * x0, c31 + w3 * x1, c32 + w3 * x2, c33 + w3 * x3
        out[j, BLOCK], out[j, 0] = s0, c00
        out[j + 1, BLOCK], out[j + 1, 0], out[j + 1, 1] = s1, c10, c11
        out[j + 2, BLOCK], out[j + 2, 0], out[j + 2, 1], out[j + 2, 2] = s2, c20, c21, c22
        out[j + 3, BLOCK], out[j + 3, 0], out[j + 3, 1], out[j + 3, 2], out[j + 3, 3] = s3, c30, c31, c32, c33


@fused
def _stretch(words: Array, bits: int, block: int, start: int) -> range:
    """The individuals from `start`, after sending for as much of a later block. Unsigned, they cannot wrap around."""
    stop = min(start + STRETCH, words.shape[1])
    size = BLOCK * bits >> 3
    later = np.int64(words.ctypes.data) + (block + AHEAD) * size * words.shape[1]
    for offset in range(size * start, size * stop, LINE):
        prefetch(later + offset)
    return range(np.uint64(start), np.uint64(stop))


@fused
def _products(words: Array, bits: int, block: int, r: Floats) -> Four:
    """x'r for a block's markers, uncentred."""
    row, mask = _place(block, bits)
    s0 = s1 = s2 = s3 = np.float32(0)
    for start in range(0, len(r), STRETCH):
        for i in _stretch(words, bits, block, start):
            x0, x1, x2, x3 = _unpacked(words[row, i], mask)
            s0, s1, s2, s3 = s0 + x0 * r[i], s1 + x1 * r[i], s2 + x2 * r[i], s3 + x3 * r[i]
    u0, u1, u2, u3 = _per_unit(mask)
    return u0 * s0, u1 * s1, u2 * s2, u3 * s3


@fused
def _subtract(
    words: Array, bits: int, block: int, b: Floats, offset: float, weights: Floats, r: Floats, following: int
) -> Four:
    """r -= ω (xb - offset) for a block's markers. The same pass gives the `_products` of the `following` block."""
    row, mask = _place(block, bits)
    next_row, next_mask = _place(following, bits)
    u0, u1, u2, u3 = _per_unit(mask)
    b0, b1, b2, b3, centre = u0 * b[0], u1 * b[1], u2 * b[2], u3 * b[3], np.float32(offset)
    s0 = s1 = s2 = s3 = np.float32(0)
    for start in range(0, len(r), STRETCH):
        for i in _stretch(words, bits, following, start):
            x0, x1, x2, x3 = _unpacked(words[row, i], mask)
            left = r[i] - weights[i] * (x0 * b0 - centre + x1 * b1 + x2 * b2 + x3 * b3)
            r[i] = left
            x0, x1, x2, x3 = _unpacked(words[next_row, i], next_mask)
            s0, s1, s2, s3 = s0 + x0 * left, s1 + x1 * left, s2 + x2 * left, s3 + x3 * left
    u0, u1, u2, u3 = _per_unit(next_mask)
    return u0 * s0, u1 * s1, u2 * s2, u3 * s3


@fused
def times(words: Array, bits: int, centres: Floats, effects: Floats, out: Floats) -> None:
    """out += Wb, for centred W."""
    b = np.zeros(BLOCK, np.float32)
    minus = np.full(len(out), -1, np.float32)
    for block in range(len(centres) // BLOCK):
        offset = 0.0
        for place in range(BLOCK):
            j = BLOCK * block + place
            b[place] = effects[j] if j < len(effects) else 0
            offset += b[place] * centres[j]
        if b[0] or b[1] or b[2] or b[3]:
            _subtract(words, bits, block, b, offset, minus, out, block)


@fused
def draw_markers(
    words: Array,
    bits: int,
    centres: Floats,
    crossed: Floats,
    weights: Floats,
    precision: float,
    r: Floats,
    scales: Floats,
    slabs: tuple[float, ...],
    shares: Floats,
    uniforms: Floats,
    normals: Floats,
    effects: Floats,
    classes: Ints,
    sides: Floats,
) -> None:
    """Draws each marker's class, with its effect integrated out, and then its effect.

    The individuals' errors e have the precisions `precision` · `weights`, and `r` is `weights` · e. In class k > 0
    marker j has the variance `scales[j]` · `slabs[k - 1]`. `sides` (2, markers) gets both sides of each
    marker's equation, given all the others. One of `normals` is used for each marker that has an effect.
    """
    change = np.zeros(BLOCK, np.float32)
    blocks = len(centres) // BLOCK
    total = 0.0
    for value in r:
        total += value
    used = 0
    products = _products(words, bits, 0, r)
    for block in range(blocks):
        before = total
        offset = 0.0
        changed = False
        for place in range(BLOCK):
            j = BLOCK * block + place
            change[place] = 0
            if j >= len(effects):
                continue
            product = products[place] - centres[j] * before + crossed[j, place] * effects[j]
            for earlier in range(place):
                product -= crossed[j, earlier] * change[earlier]
            rhs = precision * product
            lhs = precision * crossed[j, place]
            sides[0, j], sides[1, j] = lhs, rhs
            drawn, variance = _class_of(lhs, rhs, scales[j], slabs, shares, uniforms[j])
            if not (drawn or classes[j]):
                continue
            effect = 0.0
            if drawn:
                effect = _effect(variance * rhs, variance, effects[j], drawn == classes[j], normals[used])
                used += 1
            change[place] = effect - effects[j]
            changed = True
            offset += change[place] * centres[j]
            total -= change[place] * crossed[j, BLOCK]
            effects[j] = effect
            classes[j] = drawn
        following = min(block + 1, blocks - 1)
        if changed:
            products = _subtract(words, bits, block, change, offset, weights, r, following)
        else:
            products = _products(words, bits, following, r)


@fused
def _effect(mean: float, variance: float, last: float, keeps_class: bool, normal: float) -> float:
    memory = OVERSHOOT if keeps_class else 0.0
    return mean + memory * (last - mean) + math.sqrt(variance * (1 - memory**2)) * normal


@fused
def _slab(lhs: float, rhs: float, prior: float, share: float, widest: float) -> tuple[float, float]:
    """For an effect with the log-likelihood rhs b - lhs b² / 2: its variance in a class, and the odds of that class.

    The class has the variance `prior`. Odds are taken against the `widest` such variance, so that none overflows.
    """
    shrinkage = 1 / (1 + lhs * prior)
    variance = prior * shrinkage
    return variance, share * math.sqrt(shrinkage) * _decay(rhs * rhs * (widest - variance) / 2)


@fused
def _decay(x: float) -> float:
    """exp(-x) within 2e-10, for x ≥ 0. A loop that called `exp` could not be vectorised."""
    t = min(x, 200.0) / 64
    root = 1 / (1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120))))))
    for _ in range(6):
        root *= root
    return root


@fused
def _class_of(
    lhs: float, rhs: float, scale: float, slabs: tuple[float, ...], shares: Floats, uniform: float
) -> tuple[int, float]:
    """The class that a uniform draw picks, from the widest down, and the effect's variance in it."""
    widest = scale * slabs[-1] / (1 + lhs * scale * slabs[-1])
    # Since exp(-x) ≥ 1 - x, most markers of a sparse model are seen to stay out without their odds.
    if uniform * (1 - shares[0] * rhs * rhs * widest / 2) >= 1 - shares[0]:
        return 0, 0.0
    if len(slabs) == 1 and not shares[0]:
        return 1, widest
    whole = shares[0] * _decay(rhs * rhs * widest / 2)
    for k in range(len(slabs)):
        whole += _slab(lhs, rhs, scale * slabs[k], shares[k + 1], widest)[1]
    left = uniform * whole
    for k in range(len(slabs) - 1, -1, -1):
        variance, odds = _slab(lhs, rhs, scale * slabs[k], shares[k + 1], widest)
        left -= odds
        if left < 0:
            return k + 1, variance
    return 0, 0.0


@fused
def add_expected(sides: Floats, scales: Floats, slabs: tuple[float, ...], shares: Floats, sums: Floats) -> None:
    """Adds to `sums` (3, markers) the chance of an effect, its mean and its mean square, as `draw_markers` met them."""
    for j in range(len(scales)):
        lhs, rhs = sides[0, j], sides[1, j]
        widest = scales[j] * slabs[-1] / (1 + lhs * scales[j] * slabs[-1])
        chance = mean = square = 0.0
        for k in range(len(slabs)):
            variance, odds = _slab(lhs, rhs, scales[j] * slabs[k], shares[k + 1], widest)
            chance += odds
            mean += odds * variance * rhs
            square += odds * variance * (1 + variance * rhs * rhs)
        per_odds = 1 / (chance + shares[0] * _decay(rhs * rhs * widest / 2))
        sums[0, j] += chance * per_odds
        sums[1, j] += mean * per_odds
        sums[2, j] += square * per_odds
