"""Intervals and pass@k. The unit is always the case, because repeats of one case are not independent."""

from collections.abc import Sequence
from math import comb, exp, fsum, lgamma, log

TAIL = 0.025


def mean(values: Sequence[float]) -> float:
    return fsum(values) / len(values)


def interval(values: Sequence[float], lowest: float = 0, highest: float = 1) -> tuple[float, float]:
    """A 95% interval for the mean of bounded values, one for each case.

    Each end comes from the Bayesian bootstrap of the values plus one more at the worst extreme (Gaffke's bound), here
    as the beta distribution of the same mean and variance. For values of 0 and 1 that is exactly Clopper-Pearson.
    """
    span = highest - lowest
    shares = [(value - lowest) / span for value in values]
    return lowest + span * _lower_bound(shares), highest - span * _lower_bound([1 - share for share in shares])


def pass_at(k: int, passed: int, attempts: int) -> float:
    """The chance that at least one of k attempts passes, estimated without bias from k or more attempts."""
    return 1 - pass_all(k, attempts - passed, attempts)


def pass_all(k: int, passed: int, attempts: int) -> float:
    """The chance that all of k attempts pass."""
    return comb(passed, k) / comb(attempts, k)


def _lower_bound(shares: list[float]) -> float:
    shares = [*shares, 0.0]
    centre = mean(shares)
    if centre < 1e-9:
        return 0.0
    variance = mean([(share - centre) ** 2 for share in shares]) / (len(shares) + 1)
    size = centre * (1 - centre) / variance - 1
    return _beta_quantile(TAIL, centre * size, (1 - centre) * size)


def _beta_quantile(tail: float, a: float, b: float) -> float:
    """For a lower tail, by Newton's method from the mean. It converges, as log CDF is concave in log x for b ≥ 1."""
    log_x = log(a / (a + b))
    for _ in range(50):
        x = exp(log_x)
        # The incomplete beta function's continued fraction, which converges quickly for x below the mean.
        fraction = 1.0
        for m in range(30 + int(min(a, b) ** 0.5), 0, -1):
            even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
            odd = -(a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1))
            fraction = 1 + odd / (1 + even / fraction)
        log_cdf = a * log_x + b * log(1 - x) + lgamma(a + b) - lgamma(a + 1) - lgamma(b) - log(fraction)
        step = (log_cdf - log(tail)) * (1 - x) / (a * fraction)
        log_x -= step
        if abs(step) < 1e-9:
            break
    return exp(log_x)
