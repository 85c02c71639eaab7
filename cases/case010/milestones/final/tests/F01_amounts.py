import pytest
from checks import same
from tabsplit import format_amount, parse_amount


@pytest.mark.parametrize(
    ("text", "cents"),
    [
        ("12", 1200),
        ("1,234.5", 123450),
        ("0.29", 29),
        ("-0.05", -5),
        ("(1,000.07)", -100007),
        ("007", 700),
        (" \t3.10\r\n", 310),
        ("123456789012345678901234567890.12", 12345678901234567890123456789012),
    ],
)
def test_amount_is_read_exactly(text, cents):
    same(parse_amount(text), cents)


@pytest.mark.parametrize(
    "text", ["", ".5", "5.", "1.234", "12,34", "1234,567", "0,123", "+5", "- 5", "(-5)", "(5", "1e3", "1_000", "\u0665"]
)
def test_malformed_amount_is_refused(text):
    with pytest.raises(ValueError):
        parse_amount(text)


@pytest.mark.parametrize(
    ("cents", "text"),
    [(0, "0.00"), (-5, "-0.05"), (99999, "999.99"), (-123450, "-1,234.50"), (10**20 + 1, f"1{',000' * 6}.01")],
)
def test_amount_is_written_with_groups_and_two_decimals(cents, text):
    same(format_amount(cents), text)


def test_only_a_string_is_parsed():
    with pytest.raises(TypeError):
        parse_amount(12)


@pytest.mark.parametrize("cents", [1.0, True, "1"])
def test_only_an_int_is_formatted(cents):
    with pytest.raises(TypeError):
        format_amount(cents)
