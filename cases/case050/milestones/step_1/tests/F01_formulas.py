from fractions import Fraction

import pytest
from exactsheet import Error, FormulaError, evaluate


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("0.1 + 0.2", "3/10"),
        ("\t007 ", "7"),
        ("2+3*(4-1)", "11"),
        ("10-3-2", "5"),
        ("8/3/2", "4/3"),
        ("2^3^2", "512"),
        ("-2^2", "-4"),
        ("2^-1^2*3", "3/2"),
        ("3*-+-2", "6"),
        ("(25+25)%%", "1/200"),
        ("3^200%", "9"),
        ("50%^2", "1/4"),
        ("0^0", "1"),
        ("(-1)^-1000", "1"),
    ],
)
def test_value_is_exact(formula, value):
    result = evaluate(formula)
    assert type(result) is Fraction
    assert result == Fraction(value)


def test_formula_can_be_long():
    result = evaluate("+".join(["0.1"] * 5000))
    assert (type(result), result) == (Fraction, 500)


@pytest.mark.parametrize(
    ("formula", "error"),
    [
        ("1/(2-2)", "#DIV/0!"),
        ("0^-1", "#DIV/0!"),
        ("4^0.5", "#NUM!"),
        ("0^-1001", "#NUM!"),
        ("0*-(1/0)%", "#DIV/0!"),
        ("2^0.5 + 1/0", "#NUM!"),
        ("(2^0.5)/0", "#NUM!"),
    ],
)
def test_failed_calculation_is_a_value(formula, error):
    assert evaluate(formula) is Error(error)


def test_errors_have_their_names():
    assert evaluate("1/0") is Error.DIV0
    assert evaluate("1^1001") is Error.NUM


@pytest.mark.parametrize(
    ("formula", "position"),
    [("", 0), ("(1 ", 3), ("2**3", 2), ("1.", 1), (".5", 0), ("1 2 ?", 2), ("2(3)", 1), ("1/0)", 3), ("1+\u0665", 2)],
)
def test_bad_syntax_has_a_position(formula, position):
    with pytest.raises(FormulaError) as caught:
        evaluate(formula)
    assert isinstance(caught.value, ValueError)
    assert (type(caught.value.position), caught.value.position) == (int, position)
