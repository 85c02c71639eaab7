import pytest
from ordinals import ordinal


def ordinals_of(*numbers):
    results = [ordinal(n) for n in numbers]
    assert all(type(result) is str for result in results)
    return results


def test_last_digit_decides():
    assert ordinals_of(1, 2, 3, 21, 102, 1003) == ["1st", "2nd", "3rd", "21st", "102nd", "1003rd"]


def test_other_digits_take_th():
    assert ordinals_of(0, 4, 9, 20) == ["0th", "4th", "9th", "20th"]


def test_teens_take_th():
    assert ordinals_of(11, 12, 13) == ["11th", "12th", "13th"]


def test_larger_numbers_that_end_in_a_teen_take_th():
    assert ordinals_of(111, 212, 1013) == ["111th", "212th", "1013th"]


def test_negative_number_is_refused():
    with pytest.raises(ValueError):
        ordinal(-1)
