from checks import same
from tabsplit import Ledger, Transfer


def ledger_with(**balances):
    """These balances, and a go-between whose own is 0."""
    ledger = Ledger()
    for name, balance in balances.items():
        ledger.add_payment(*((name, "bank") if balance > 0 else ("bank", name)), abs(balance))
    return ledger


def settles_as(ledger, *transfers):
    same(ledger.settle(), [Transfer(sender=s, receiver=r, amount=amount) for s, r, amount in transfers])


def test_nothing_owed_needs_no_transfer():
    settles_as(Ledger())
    ledger = Ledger()
    ledger.add_expense("ann", 5, {"ann": 1, "bo": 0})
    settles_as(ledger)


def test_exact_matches_come_first():
    settles_as(ledger_with(a=-70, b=-30, c=30, d=50, e=20), ("b", "c", 30), ("a", "d", 50), ("a", "e", 20))


def test_exact_matches_pair_up_in_name_order():
    settles_as(ledger_with(d=5, c=5, b=-5, a=-5), ("a", "c", 5), ("b", "d", 5))


def test_largest_are_chosen_again_after_every_transfer():
    settles_as(ledger_with(a=-10, b=-8, c=9, d=6, e=3), ("a", "c", 9), ("b", "d", 6), ("b", "e", 2), ("a", "e", 1))


def test_ties_go_to_the_first_name():
    ledger = ledger_with(e=4, d=4, c=4, b=-6, a=-6)
    settles_as(ledger, ("a", "c", 4), ("b", "d", 4), ("a", "e", 2), ("b", "e", 2))


def test_settling_leaves_the_ledger_alone():
    ledger = ledger_with(a=-3, b=3)
    settles_as(ledger, ("a", "b", 3))
    same(ledger.balances(), {"a": -3, "b": 3, "bank": 0})


def test_paying_the_transfers_clears_every_balance():
    ledger, names = Ledger(), "abcdefg"
    for i in range(30):
        ledger.add_expense(names[i * i % 7], 101 + 37 * i, {name: (i + j) % 4 for j, name in enumerate(names)})
    for transfer in ledger.settle():
        ledger.add_payment(transfer.sender, transfer.receiver, transfer.amount)
    same(ledger.balances(), dict.fromkeys(names, 0))
