import pytest
from checks import same
from tabsplit import allocate


def test_spare_cents_go_to_the_largest_fractions():
    same(allocate(10, [1, 2]), [3, 7])
    same(allocate(11, [5, 3, 1]), [6, 4, 1])


def test_equal_fractions_favour_the_earlier_party():
    same(allocate(101, [1, 1, 1]), [34, 34, 33])
    same(allocate(2, [1, 3]), [1, 1])


def test_zero_weight_gets_nothing():
    same(allocate(1, [0, 1, 1]), [0, 1, 0])


def test_zero_total_gives_zeros():
    same(allocate(0, [2, 3], [0, 0]), [0, 0])


def test_refund_mirrors_the_charge():
    same(allocate(-100, [1, 1, 1]), [-34, -33, -33])


def test_huge_numbers_stay_exact():
    same(allocate(10**30 + 1, [1, 2]), [10**30 // 3 + 1, 2 * (10**30 // 3) + 1])
    same(allocate(1, [10**30, 10**30 + 1]), [0, 1])


def test_excess_over_a_cap_is_shared_by_weight():
    same(allocate(total=100, weights=[2, 1, 2], caps=[10, None, None]), [10, 30, 60])


def test_one_cap_can_push_another_party_over_its_own():
    same(allocate(90, [1, 1, 1], [None, 35, 10]), [45, 35, 10])


def test_cap_of_zero_is_a_limit():
    same(allocate(7, [1, 1], [0, None]), [0, 7])


def test_shares_are_rounded_after_the_caps():
    same(allocate(10, [1, 1, 1], [3, None, None]), [3, 4, 3])


def test_caps_can_take_exactly_the_total():
    same(allocate(30, [5, 1], [10, 20]), [10, 20])


def test_caps_limit_a_refund_too():
    same(allocate(-100, [1, 1], [10, None]), [-10, -90])


def test_arguments_are_left_alone():
    weights, caps = [3, 1, 2], [1, None, 50]
    same(allocate(10, weights, caps), [1, 3, 6])
    same((weights, caps), ([3, 1, 2], [1, None, 50]))


BAD_VALUES = {
    "no_weights": (5, []),
    "all_zero": (0, [0, 0]),
    "negative_weight": (5, [2, -1]),
    "short_caps": (5, [1, 1], [9]),
    "empty_caps": (5, [1, 1], []),
    "negative_cap": (5, [1, 1], [-1, None]),
    "caps_too_low": (5, [1, 1], [2, 2]),
    "room_only_at_zero_weight": (5, [1, 0], [2, None]),
}
BAD_TYPES = {
    "float_total": (5.0, [1]),
    "bool_weight": (5, [True, 1]),
    "float_weight": (5, [0.5, 0.5]),
    "float_cap": (5, [1], [9.0]),
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_bad_value_is_refused(name):
    with pytest.raises(ValueError):
        allocate(*BAD_VALUES[name])


@pytest.mark.parametrize("name", BAD_TYPES)
def test_bad_type_is_refused(name):
    with pytest.raises(TypeError):
        allocate(*BAD_TYPES[name])
