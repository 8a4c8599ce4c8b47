"""Selection that also weighs what the chosen bits already tell.

Bits are packed by class, 64 to a word, so a joint count is a population count.
"""

from typing import Any

import numpy as np
from scipy.special import xlogy

from weebill.methods.blocks import row_blocks
from weebill.methods.checks import Array, Matrix, dense
from weebill.methods.codes.selection import BitSelection
from weebill.methods.compiled import in_threads, kernel, kernel_part


class _Pairs:
    """Information between any one bit and all the others."""

    def __init__(self, selection: BitSelection, X: Matrix, y: Array) -> None:
        sizes = selection.class_sizes_
        self._bounds = np.concatenate([[0], np.cumsum(-(-sizes // 64))])
        packed = np.zeros((X.shape[1], 8 * self._bounds[-1]), np.uint8)
        step = 8 * max(1, (1 << 19) // X.shape[1])
        for label, first in zip(selection.classes_, self._bounds, strict=False):
            members = np.flatnonzero(y == label)
            for start in range(0, len(members), step):
                bits = dense(X[members[start : start + step]]) > selection.thresholds_
                block, at = np.packbits(bits, axis=0).T, 8 * first + start // 8
                packed[:, at : at + block.shape[1]] = block
        self._words = packed.view(np.uint64)
        self._ones, self._sizes = np.ascontiguousarray(selection.ones_.T), sizes
        counts = np.arange(len(y) + 1)
        self._entropies = -xlogy(counts, counts / len(y)) / len(y)
        self._n_threads = selection.n_threads

    def entropies(self, chosen: int) -> tuple[Array, Array]:
        """H(bit, chosen) and H(bit, chosen, label), for every bit."""
        out = np.empty((len(self._words), 2))
        tables = (self._words, self._bounds, self._ones, self._sizes, self._entropies)
        in_threads(
            lambda block: _joint_entropies(*tables, chosen, block.start, out[block]),
            row_blocks(*self._words.shape, cells=1 << 20),
            self._n_threads,
        )
        return out[:, 0], out[:, 1]

    def own_entropies(self) -> Array:
        ones = self._ones.sum(axis=1)
        return np.asarray(self._entropies[ones] + self._entropies[self._sizes.sum() - ones])


class MRMR(BitSelection):
    """Minimum redundancy, maximum relevance (Peng, Long and Ding, 2005).

    The next bit maximises I(bit; label) less the mean of I(bit; chosen) over the chosen bits.
    """

    def _choose(self, X: Matrix, y: Array) -> Array:
        pairs = _Pairs(self, X, y)
        own, redundancy = pairs.own_entropies(), np.zeros(X.shape[1])
        # A constant bit has no redundancy, and would otherwise outrank useful ones.
        relevance = self.scores_ - (own == 0)
        chosen = [int(relevance.argmax())]
        while len(chosen) < min(8 * self.code_bytes, X.shape[1]):
            relevance[chosen[-1]] = -np.inf
            redundancy += own + own[chosen[-1]] - pairs.entropies(chosen[-1])[0]
            chosen.append(int((relevance - redundancy / len(chosen)).argmax()))
        return np.array(chosen)


class CMIM(BitSelection):
    """Conditional mutual information maximisation (Fleuret, 2004).

    The next bit maximises the least of I(bit; label) and I(bit; label | chosen) over the chosen.
    """

    def _choose(self, X: Matrix, y: Array) -> Array:
        pairs, merits = _Pairs(self, X, y), self.scores_.copy()
        chosen = [int(merits.argmax())]
        while len(chosen) < min(8 * self.code_bytes, X.shape[1]):
            merits[chosen[-1]] = -np.inf
            without_label, with_label = pairs.entropies(chosen[-1])
            label_given_pair = with_label - without_label
            np.minimum(merits, label_given_pair[chosen[-1]] - label_given_pair, out=merits)
            chosen.append(int(merits.argmax()))
        return np.array(chosen)


@kernel
def _joint_entropies(
    words: Array,
    bounds: Array,
    ones: Array,
    sizes: Array,
    terms: Array,
    chosen: int,
    first: int,
    out: Array,
) -> None:
    """`terms` gives -p ln p for each count."""
    for position in range(len(out)):
        feature = first + position
        with_label, all_both, all_this, all_that = 0.0, 0, 0, 0
        for label, size in enumerate(sizes):
            both = 0
            for word in range(bounds[label], bounds[label + 1]):
                both += _population(words[feature, word] & words[chosen, word])
            this, that = ones[feature, label], ones[chosen, label]
            with_label += _entropy(terms, both, this, that, size)
            all_both, all_this, all_that = all_both + both, all_this + this, all_that + that
        out[position, 0] = _entropy(terms, all_both, all_this, all_that, len(terms) - 1)
        out[position, 1] = with_label


@kernel_part
def _entropy(terms: Array, both: int, this: int, that: int, size: int) -> Any:
    return terms[both] + terms[this - both] + terms[that - both] + terms[size - this - that + both]


@kernel_part
def _population(word: Any) -> int:
    """LLVM knows this loop, and compiles it to one instruction."""
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count
