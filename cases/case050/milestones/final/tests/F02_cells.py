from fractions import Fraction

import pytest
from exactsheet import Error, FormulaError, Sheet, evaluate
from sheets import same, sheet_with


def test_sheets_start_empty_and_are_independent():
    sheet_with(A1="1")
    same(Sheet().get("A1"), None)
    same(Sheet().source("A1"), "")


def test_number_keeps_its_source():
    sheet = sheet_with(zz9999="-01.50")
    same(sheet.get("ZZ9999"), Fraction(-3, 2))
    same(sheet.source("Zz9999"), "-01.50")


@pytest.mark.parametrize("source", [" 1", "1e3", "1/2", " =1"])
def test_anything_else_is_text(source):
    same(sheet_with(A1=source).get("A1"), source)


@pytest.mark.parametrize("address", ["A0", "A01", "A10000", "AAA1", "$A$1", "A1\n"])
def test_bad_address_is_refused_by_every_method(address):
    sheet = Sheet()
    for call in (sheet.get, sheet.source, lambda address: sheet.set(address, "1")):
        with pytest.raises(ValueError):
            call(address)


@pytest.mark.parametrize("source", ["=", "=A0", "=AAA1", "=A10000", "=A1$"])
def test_bad_formula_leaves_the_cell_as_it_was(source):
    sheet = sheet_with(B1="=2")
    with pytest.raises(FormulaError):
        sheet.set("B1", source)
    same(sheet.source("B1"), "=2")
    same(sheet.get("B1"), 2)


def test_references_ignore_case_and_dollar_signs():
    same(sheet_with(B1="=a1 + $A1 * A$1 - $a$1", A1="3").get("B1"), 9)


def test_empty_cell_counts_as_zero():
    same(sheet_with(A1="=B1").get("A1"), 0)
    same(evaluate("A1 + 1"), 1)


def test_text_is_an_error_in_a_formula():
    sheet = sheet_with(A1="word", A2="=A1", A3="=A2 + 1/0", A4="=1/0 + A2")
    same(sheet.get("A2"), Error.VALUE)
    same(sheet.get("A3"), Error("#VALUE!"))
    same(sheet.get("A4"), Error.DIV0)


def test_values_follow_every_change():
    sheet = sheet_with(C1="=B1 * 2", B1="=A1 + 1")
    for source, value in [("", 2), ("4", 10), ("=D1 - 1", 0), ("", 2)]:
        sheet.set("A1", source)
        same(sheet.get("C1"), value)
    same(sheet.get("A1"), None)


def test_loop_outranks_other_errors():
    sheet = sheet_with(A1="=1/0 + A1", B1="=1/0 + A1")
    same(sheet.get("B1"), Error.CYCLE)
    same(sheet.get("A1"), Error("#CYCLE!"))


def test_cells_recover_when_a_loop_is_broken():
    sheet = sheet_with(A1="=B1", B1="=C1 + D1", C1="=A1", D1="=5")
    same(sheet.get("A1"), Error.CYCLE)
    same(sheet.get("D1"), 5)
    sheet.set("C1", "1")
    same(sheet.get("A1"), 6)


def test_long_chain_and_long_loop():
    sheet = sheet_with(**{f"A{row}": f"=A{row + 1} + 1" for row in range(1, 5001)})
    same(sheet.get("A1"), 5000)
    sheet.set("A5001", "=A2")
    same(sheet.get("A1"), Error.CYCLE)


def test_cell_used_twice_is_no_loop_and_is_worked_out_once():
    sheet = sheet_with(A61="1", **{f"A{row}": f"=A{row + 1} + A{row + 1}" for row in range(1, 61)})
    same(sheet.get("A1"), 2**60)
