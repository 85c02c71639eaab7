import pytest
from checks import same
from tabsplit import Ledger


def test_ledgers_are_independent():
    Ledger().add_payment("ann", "bo", 5)
    other = Ledger()
    same(other.balances(), {})
    same(other.add_payment("ann", "bo", 5), 1)


def test_spare_cent_follows_name_order_not_dict_order():
    ledger = Ledger()
    ledger.add_expense("cy", 100, {"cy": 1, "bo": 1, "ann": 1})
    same(ledger.balances(), {"ann": -34, "bo": -33, "cy": 67})


def test_payer_need_not_share():
    ledger = Ledger()
    ledger.add_expense(payer="cy", amount=90, shares={"ann": 2, "bo": 1, "di": 0})
    same(ledger.balances(), {"ann": -60, "bo": -30, "cy": 90, "di": 0})


def test_payment_clears_a_debt_and_both_stay_listed():
    ledger = Ledger()
    ledger.add_expense("ann", 40, {"bo": 1})
    ledger.add_payment(sender="bo", receiver="ann", amount=40)
    same(ledger.balances(), {"ann": 0, "bo": 0})


def test_names_are_taken_exactly():
    ledger = Ledger()
    ledger.add_expense("ann", 2, {"Ann": 1, "ann ": 1})
    same(ledger.balances(), {"Ann": -1, "ann": 2, "ann ": -1})


def test_ledger_shares_no_dict_with_its_caller():
    ledger, shares = Ledger(), {"bo": 1}
    ledger.add_expense("ann", 10, shares)
    shares["cy"] = 1
    ledger.balances().clear()
    same(ledger.balances(), {"ann": 10, "bo": -10})


def test_removed_entry_takes_its_people_with_it():
    ledger = Ledger()
    ledger.add_payment("ann", "bo", 5)
    same(ledger.remove(ledger.add_expense("cy", 8, {"ann": 1})), None)
    same(ledger.balances(), {"ann": 5, "bo": -5})


def test_removed_id_is_gone_for_good():
    ledger = Ledger()
    same([ledger.add_payment("ann", "bo", 5), ledger.add_expense("bo", 5, {"ann": 1})], [1, 2])
    ledger.remove(2)
    same(ledger.add_payment("ann", "bo", 5), 3)
    with pytest.raises(KeyError):
        ledger.remove(2)


REFUSALS = {
    "free_expense": (ValueError, lambda ledger: ledger.add_expense("ann", 0, {"bo": 1})),
    "nobody_shares": (ValueError, lambda ledger: ledger.add_expense("ann", 5, {})),
    "empty_name": (ValueError, lambda ledger: ledger.add_expense("ann", 5, {"bo": 1, "": 1})),
    "negative_weight": (ValueError, lambda ledger: ledger.add_expense("ann", 5, {"bo": 2, "cy": -1})),
    "list_of_shares": (TypeError, lambda ledger: ledger.add_expense("ann", 5, ["bo"])),
    "paying_oneself": (ValueError, lambda ledger: ledger.add_payment("ann", "ann", 5)),
    "negative_payment": (ValueError, lambda ledger: ledger.add_payment("ann", "bo", -5)),
    "number_as_name": (TypeError, lambda ledger: ledger.add_payment("ann", 7, 5)),
    "bool_as_id": (TypeError, lambda ledger: ledger.remove(True)),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refused_call_changes_nothing(name):
    error, call = REFUSALS[name]
    ledger = Ledger()
    ledger.add_payment("x", "y", 1)
    with pytest.raises(error):
        call(ledger)
    same(ledger.balances(), {"x": 1, "y": -1})
    same(ledger.add_payment("x", "y", 1), 2)
