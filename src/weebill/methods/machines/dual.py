"""Dual coordinate descent with shrinking (Hsieh et al., 2008), for a kernel held implicitly.

For each class against the rest, with squared hinge loss and a free intercept:

    minimise  1/2 sum_ik a_i a_k y_i y_k K(x_i, x_k) + sum_i (a_i^2 / 4C - a_i)
    with      a >= 0  and  sum_i a_i y_i = 0

A step needs g(x) = sum_i a_i y_i K(x, x_i). Each machine keeps that function as an array of
coefficients, and supplies one routine that evaluates it and one that adds a sample to it.

Two departures make it fast. A sample is visited once for many classes, which share its trip from
memory. And the kernel is centred: kernels of non-negative features have one huge eigenvalue,
which stalls coordinate descent. Under the equality, centring leaves the solution as it is. The
equality itself is met by the method of multipliers, with one update per pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from weebill.methods.blocks import runs
from weebill.methods.checks import Array
from weebill.methods.compiled import aligned_zeros, in_threads, kernel_around

_CENTRE_SAMPLES = 256
_CALM = 1.0  # a gradient range below which margins can be trusted
_DIVERGED = 1e6  # margins are of order 1
_PENALTY = 0.05  # on the equality, as a share of the mean diagonal
_SHRINK_BEYOND = 0.4  # a sample this far outside the margin rests until the next check


class _Samples(NamedTuple):
    labels: Array
    affinities: Array  # K(x, centre)
    shifts: Array  # how far a unit step on a sample moves the intercept
    diagonal: Array  # of the centred, penalised and regularised problem
    ridge: float


class _Duals(NamedTuple):
    """The state of a group of one-against-the-rest problems."""

    targets: Array  # each problem's positive class
    coefficients: Array
    intercepts: Array
    imbalances: Array  # sum_i a_i y_i
    alphas: Array  # samples x problems
    active: Array  # samples x problems; False once shrunk away
    lowest: Array  # the range of the projected gradient over this pass
    highest: Array


class Routines(NamedTuple):
    sweep: Callable[..., None]
    decide: Callable[..., None]
    measure: Callable[..., None]


def routines(evaluate: Callable[..., None], add: Callable[..., None]) -> Routines:
    """Compile the solver around a machine's two `kernel_part`s.

    Both take `(rows, sample, scratch, coefficients, problems, values)`. `evaluate` writes
    g(sample) of each problem to `values`; `add` adds `values` times K(., sample) to each g.
    """

    @kernel_around(evaluate)
    def sweep(rows: Any, work: Any, order: Array, samples: _Samples, duals: _Duals) -> None:
        scratch, problems, values = work
        for sample in order:
            count = 0
            for problem in range(len(duals.targets)):
                problems[count] = problem
                count += duals.active[sample, problem]
            if count == 0:
                continue
            evaluate(rows, sample, scratch, duals.coefficients, problems[:count], values)
            moved = 0
            for position in range(count):
                problem = problems[position]
                sign = 1.0 if samples.labels[sample] == duals.targets[problem] else -1.0
                centring = duals.imbalances[problem] * samples.affinities[sample]
                score = values[position] - centring + duals.intercepts[problem]
                alpha = duals.alphas[sample, problem]
                gradient = sign * score - 1 + samples.ridge * alpha
                if alpha == 0 and gradient >= 0:
                    duals.active[sample, problem] = gradient <= _SHRINK_BEYOND
                    continue
                duals.lowest[problem] = min(duals.lowest[problem], gradient)
                duals.highest[problem] = max(duals.highest[problem], gradient)
                step = max(-gradient / samples.diagonal[sample], -alpha)
                duals.alphas[sample, problem] = alpha + step
                duals.imbalances[problem] += sign * step
                duals.intercepts[problem] += sign * step * samples.shifts[sample]
                problems[moved], values[moved] = problem, sign * step
                moved += 1
            if moved:
                add(rows, sample, scratch, duals.coefficients, problems[:moved], values)

    @kernel_around(evaluate)
    def decide(rows: Any, work: Any, first: int, coefficients: Array, out: Array) -> None:
        scratch, problems, _ = work
        for row in range(len(out)):
            evaluate(rows, first + row, scratch, coefficients, problems, out[row])

    @kernel_around(evaluate)
    def measure(rows: Any, work: Any, chosen: Array, keep: bool, pair: Array, out: Array) -> None:
        """Add each chosen sample to the first of two functions, and evaluate both at it."""
        scratch, problems, steps = work
        for row, sample in enumerate(chosen):
            steps[0] = 1
            add(rows, sample, scratch, pair, problems[:1], steps)
            evaluate(rows, sample, scratch, pair, problems, out[row])
            if not keep:
                steps[0] = -1
                add(rows, sample, scratch, pair, problems[:1], steps)

    return Routines(sweep, decide, measure)


@dataclass(frozen=True)
class Design:
    """Samples, in the form that one machine's routines read."""

    routines: Routines
    rows: tuple[Any, ...]
    samples: int
    coefficient_shape: tuple[int, ...]  # of one class
    scratch_shape: tuple[int, int] = (0, 0)

    def buffers(self, problems: int) -> tuple[Array, Array, Array]:
        scratch = aligned_zeros(self.scratch_shape)
        return scratch, np.arange(problems), np.empty(problems, np.float32)

    def functions(self, count: int) -> Array:
        return aligned_zeros((count, *self.coefficient_shape))

    def scores(self, coefficients: Array, n_threads: int | None) -> Array:
        scores = np.empty((self.samples, len(coefficients)), np.float32)

        def fill(block: slice) -> None:
            work = self.buffers(len(coefficients))
            self.routines.decide(self.rows, work, block.start, coefficients, scores[block])

        in_threads(fill, runs(self.samples, 1024), n_threads)
        return scores


class Solution(NamedTuple):
    coefficients: Array
    intercepts: Array
    passes: int
    converged: bool
    diverged: bool


class Solver:
    """Holds what all classes share. Threads may solve groups of classes at the same time."""

    def __init__(
        self, design: Design, labels: Array, C: float | None, seed: int, n_threads: int | None
    ) -> None:
        self._design, self._seed = design, seed
        chosen = np.random.default_rng(seed).permutation(design.samples)[:_CENTRE_SAMPLES]
        self._centre = self._measure(chosen, 0.0, keep=True)[0] / np.float32(len(chosen))
        measured = in_threads(
            lambda block: self._measure(np.arange(block.start, block.stop), self._centre)[1],
            runs(design.samples, 4096),
            n_threads,
        )
        own, affinities = np.concatenate(measured).T.astype(np.float64, order="C")
        shifts = affinities[chosen].mean() - affinities
        spreads = np.maximum(own - affinities + shifts, 0)  # squared distances from the centre
        ridge = 0.5 / C if C else max(float(spreads.mean()), 1e-4 * float(own.mean())) or 1.0
        self.C, diagonal = 0.5 / ridge, spreads + ridge
        self._penalty = _PENALTY * diagonal.mean()
        self._samples = _Samples(
            labels, affinities, shifts + self._penalty, diagonal + self._penalty, ridge
        )

    def solve(self, targets: Array, tol: float, max_passes: int) -> Solution:
        design, problems = self._design, len(targets)
        duals = _Duals(
            targets,
            coefficients=design.functions(problems),
            intercepts=np.zeros(problems),
            imbalances=np.zeros(problems),
            alphas=np.zeros((design.samples, problems)),
            active=np.ones((design.samples, problems), bool),
            lowest=np.empty(problems),
            highest=np.empty(problems),
        )
        work = design.buffers(problems)
        # Every group draws the same orders, so the model doesn't depend on the number of threads.
        orders = np.random.default_rng(self._seed)
        whole = np.ones(problems, bool)  # the pass started with every sample active
        finished = np.zeros(problems, bool)
        looked_again = np.zeros(problems, bool)
        passes, span = 0, 0.0
        while passes < max_passes and span < _DIVERGED and not finished.all():
            passes += 1
            duals.lowest[:] = duals.highest[:] = 0
            design.routines.sweep(
                design.rows, work, orders.permutation(design.samples), self._samples, duals
            )
            correction = np.where(finished, 0, self._penalty * duals.imbalances)
            duals.intercepts[:] += correction
            spans = duals.highest - duals.lowest + np.abs(correction)
            span = float(spans.max())
            settled = spans <= tol
            finished = settled & whole
            # Shrunk samples return once when the early noise has died down, and for each check.
            whole = settled | ((spans <= _CALM) & ~looked_again)
            looked_again |= whole
            duals.active[:, whole] = ~finished[whole]
        for coefficients, imbalance in zip(duals.coefficients, duals.imbalances, strict=True):
            coefficients -= np.float32(imbalance) * self._centre
        return Solution(
            duals.coefficients, duals.intercepts, passes, bool(finished.all()), not span < _DIVERGED
        )

    def _measure(
        self, chosen: Array, second: Array | float, keep: bool = False
    ) -> tuple[Array, Array]:
        design = self._design
        pair, out = design.functions(2), np.empty((len(chosen), 2), np.float32)
        pair[1] = second
        design.routines.measure(design.rows, design.buffers(2), chosen, keep, pair, out)
        return pair[0], out
