import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy

from cbrun.report import stats


@pytest.mark.parametrize("cases", [1, 2, 5, 10, 37, 100, 10_000])
def test_interval_of_single_attempts_is_scipys_exact_binomial_one(cases):
    for passed in {0, 1, cases // 3, cases // 2, cases - 1, cases}:
        expected = scipy.binomtest(passed, cases).proportion_ci(method="exact")
        assert stats.interval([1] * passed + [0] * (cases - passed)) == pytest.approx(expected, abs=1e-8)


def test_none_of_ten_has_an_upper_bound_above_zero():
    assert stats.interval([0] * 10) == pytest.approx((0, 0.3085), abs=1e-4)


def test_repeats_narrow_the_interval_only_where_they_tell_something():
    single, steady = stats.interval([1, 0] * 5), stats.interval([0.4, 0.6] * 5)
    assert single[0] < steady[0] < 0.5 < steady[1] < single[1]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_interval_holds_the_mean_and_stays_within_bounds(values):
    low, high = stats.interval(values)
    assert 0 <= low <= stats.mean(values) <= high <= 1


@pytest.mark.parametrize("cases", [5, 20, 100])
def test_single_attempts_are_covered_at_every_true_rate(cases):
    intervals = [stats.interval([1] * passed + [0] * (cases - passed)) for passed in range(cases + 1)]
    for truth in (thousandths / 1000 for thousandths in range(1, 1000, 7)):
        chances = scipy.binom.pmf(range(cases + 1), cases, truth)
        assert sum(p for p, (low, high) in zip(chances, intervals, strict=True) if low <= truth <= high) >= 0.95


# Each is a way to draw a case's own chance of passing, and the mean of those chances.
POPULATIONS = {
    "all alike": (lambda draw: 0.5, 0.5),
    "nearly hopeless": (lambda draw: 0.02, 0.02),
    "nearly certain": (lambda draw: draw.betavariate(9.7, 0.3), 0.97),
    "evenly spread": (lambda draw: draw.random(), 0.5),
    "easy or hard": (lambda draw: draw.betavariate(0.1, 0.2), 1 / 3),
    "a few impossible": (lambda draw: 0.95 * (draw.random() > 0.15), 0.95 * 0.85),
    "rarely impossible": (lambda draw: 0.9 * (draw.random() > 0.02), 0.9 * 0.98),
}


def share(draw, chance, repeats):
    return sum(draw.random() < chance for _ in range(repeats)) / repeats


def coverage(population, cases, repeats, rounds):
    draw, (chance, truth) = random.Random(1), POPULATIONS[population]
    found = [stats.interval([share(draw, chance(draw), repeats) for _ in range(cases)]) for _ in range(rounds)]
    return sum(low <= truth <= high for low, high in found) / rounds


def paired_coverage(population, cases, repeats, rounds):
    """B is worse than A by a fifth on each case."""
    draw, (chance, truth), hits = random.Random(2), POPULATIONS[population], 0
    for _ in range(rounds):
        chances = [chance(draw) for _ in range(cases)]
        low, high = stats.interval([share(draw, p * 0.8, repeats) - share(draw, p, repeats) for p in chances], -1, 1)
        hits += low <= -0.2 * truth <= high
    return hits / rounds


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize(("cases", "repeats"), [(5, 1), (5, 10), (100, 5)])
def test_intervals_cover_the_truth_with_repeats_and_at_extremes(population, cases, repeats):
    assert coverage(population, cases, repeats, 300) >= 0.93
    assert paired_coverage(population, cases, repeats, 300) >= 0.93


@pytest.mark.parametrize("cases", [6, 20, 100])
def test_paired_interval_claims_a_gap_only_where_the_exact_sign_test_does(cases):
    claims = 0
    for gains, losses in itertools.product(range(1, 22), range(8)):
        if gains + losses <= cases:
            low, _ = stats.interval([1] * gains + [-1] * losses + [0] * (cases - gains - losses), -1, 1)
            p = scipy.binomtest(gains, gains + losses, alternative="greater").pvalue
            assert p < 0.025 if low > 0 else p > 0.005
            claims += low > 0
    assert claims


def test_pass_at_k_and_pass_all_k_are_the_hypergeometric_chances():
    for attempts, passed, k in itertools.product([1, 5, 200], [0, 1, 3, 200], [1, 2, 5, 100]):
        if max(passed, k) <= attempts:
            drawn = scipy.hypergeom(attempts, passed, k)
            assert stats.pass_at(k, passed, attempts) == pytest.approx(drawn.sf(0))
            assert stats.pass_all(k, passed, attempts) == pytest.approx(drawn.pmf(k))
