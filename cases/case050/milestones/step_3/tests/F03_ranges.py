from fractions import Fraction

import pytest
from exactsheet import Error, FormulaError, evaluate
from sheets import same, sheet_with


@pytest.mark.parametrize(
    ("name", "value"), [("SUM", 7), ("COUNT", 3), ("MIN", 1), ("max", 4), ("Average", Fraction(7, 3))]
)
def test_function_passes_over_text_and_empty_cells(name, value):
    same(sheet_with(A1="1", B1="word", A2="=A1 * 2", B3="4", C1="9", D1=f"={name}(A1:B3)").get("D1"), value)


def test_functions_of_no_numbers():
    for name in ("SUM", "COUNT", "MIN", "MAX"):
        same(evaluate(f"{name}(A1:B2)"), 0)
    same(evaluate("AVERAGE(A1:B2)"), Error.DIV0)


def test_any_opposite_corners_will_do():
    same(sheet_with(Z1="1", AA2="2", B1="9", A1="=-sum ( $aa1 : Z$2 )^2").get("A1"), -9)


def test_first_error_in_reading_order_wins():
    same(sheet_with(A10="=1/0", C2="=1/0", B2="=2^0.5", D1="=COUNT(C10:A1)").get("D1"), Error.NUM)


def test_range_can_close_a_loop():
    sheet = sheet_with(A1="=1/0", A2="=COUNT(A1:A3)", B1="=MAX(A1:A2)")
    same(sheet.get("A2"), Error.CYCLE)
    same(sheet.get("B1"), Error.CYCLE)


def test_huge_range_follows_changes():
    sheet = sheet_with(A1="=SUM(A2:ZZ9999)")
    for row in range(2, 102):
        sheet.set(f"ZZ{row}", "2")
        same(sheet.get("A1"), 2 * (row - 1))
    sheet.set("ZZ2", "")
    same(sheet.get("A1"), 198)


@pytest.mark.parametrize("formula", ["SUM(A1)", "SUM(A1:A2,B1:B2)", "MEDIAN(A1:A2)", "A1:A2"])
def test_bad_call_is_bad_syntax(formula):
    same(evaluate("SUM(A1:A2)"), 0)
    with pytest.raises(FormulaError):
        evaluate(formula)


@pytest.mark.parametrize(
    ("source", "origin", "target", "copied"),
    [
        ("=a1 +  $B1*sum(C$1:C2) - $c$7", "D1", "E3", "=B3 +  $B3*sum(D$1:D4) - $C$7"),
        ("=Z9+AZ1+1.50", "A1", "B2", "=AA10+BA2+1.50"),
        ("=SUM(AA10:B2)", "C3", "B2", "=SUM(Z9:A1)"),
        ("see a1", "A1", "B2", "see a1"),
    ],
    ids=["anchors", "carry", "backwards", "text"],
)
def test_copy_moves_references(source, origin, target, copied):
    sheet = sheet_with(**{origin: source})
    sheet.copy(origin, target)
    same(sheet.source(target), copied)
    same(sheet.source(origin), source)


def test_copied_formula_is_live():
    sheet = sheet_with(A1="1", A2="2", B1="=SUM(A$1:A1)", B2="0", C1="=B2")
    same(sheet.get("C1"), 0)
    sheet.copy("B1", "B2")
    same(sheet.get("C1"), 3)


def test_copying_an_empty_cell_clears_the_target():
    sheet = sheet_with(B1="1")
    sheet.copy("A1", "B1")
    same(sheet.get("B1"), None)


@pytest.mark.parametrize(("source", "target"), [("=A1", "A2"), ("=A1", "B1"), ("=ZZ1", "C2"), ("=A9999", "B3")])
def test_reference_cannot_leave_the_grid(source, target):
    sheet = sheet_with(B2=source, **{target: "old"})
    with pytest.raises(ValueError):
        sheet.copy("B2", target)
    same(sheet.source(target), "old")
