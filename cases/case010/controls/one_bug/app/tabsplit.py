"""Shared bills, to the cent."""

import itertools
import re
from typing import NamedTuple

_UNSIGNED = re.compile(r"([0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.([0-9]{1,2}))?")


def _expect(value, kind):
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TypeError(f"expected {kind.__name__}, not {value!r}")


def _at_least(value, least):
    _expect(value, int)
    if value < least:
        raise ValueError(f"{value} is less than {least}")


def _name(value):
    _expect(value, str)
    if not value:
        raise ValueError("a name cannot be empty")


def parse_amount(text):
    _expect(text, str)
    body, sign = text.strip(" \t\r\n"), 1
    if body.startswith("-"):
        body, sign = body[1:], -1
    elif body.startswith("(") and body.endswith(")"):
        body, sign = body[1:-1], -1
    match = _UNSIGNED.fullmatch(body)
    if not match:
        raise ValueError(f"not an amount: {text!r}")
    units, decimals = match.groups("")
    return sign * int(units.replace(",", "") + decimals.ljust(2, "0"))


def format_amount(cents):
    _expect(cents, int)
    units, decimals = divmod(abs(cents), 100)
    return f"{'-' if cents < 0 else ''}{units:,}.{decimals:02}"


def allocate(total, weights, caps=None):
    _expect(total, int)
    _expect(weights, list)
    for weight in weights:
        _at_least(weight, 0)
    if not any(weights):
        raise ValueError("at least one weight must be positive")
    if caps is None:
        caps = [None] * len(weights)
    _expect(caps, list)
    if len(caps) != len(weights):
        raise ValueError("caps and weights differ in length")
    for cap in caps:
        if cap is not None:
            _at_least(cap, 0)
    parts = _divide(abs(total), weights, caps)
    return [-part for part in parts] if total < 0 else parts


def _divide(left, weights, caps):
    parts = [0] * len(weights)
    sharing = [i for i, weight in enumerate(weights) if weight]
    while True:
        if not sharing:
            raise ValueError("the caps add up to less than the total")
        whole = sum(weights[i] for i in sharing)
        full = {i for i in sharing if caps[i] is not None and left * weights[i] > caps[i] * whole}
        if not full:
            break
        for i in full:
            parts[i] = caps[i]
            left -= caps[i]
        sharing = [i for i in sharing if i not in full]
    remainders = {}
    for i in sharing:
        parts[i], remainders[i] = divmod(left * weights[i], whole)
    spare = left - sum(parts[i] for i in sharing)
    for i in sorted(sharing, key=lambda i: (-remainders[i], -i))[:spare]:
        parts[i] += 1
    return parts


class Transfer(NamedTuple):
    sender: str
    receiver: str
    amount: int


class Ledger:
    def __init__(self):
        self._entries = {}
        self._ids = itertools.count(1)

    def _add(self, changes):
        entry_id = next(self._ids)
        self._entries[entry_id] = changes
        return entry_id

    def add_expense(self, payer, amount, shares):
        _name(payer)
        _at_least(amount, 1)
        _expect(shares, dict)
        for name in shares:
            _name(name)
        names = sorted(shares)
        parts = allocate(amount, [shares[name] for name in names])
        return self._add([(payer, amount), *((name, -part) for name, part in zip(names, parts, strict=True))])

    def add_payment(self, sender, receiver, amount):
        _name(sender)
        _name(receiver)
        _at_least(amount, 1)
        if sender == receiver:
            raise ValueError("a payment needs two people")
        return self._add([(sender, amount), (receiver, -amount)])

    def remove(self, entry_id):
        _expect(entry_id, int)
        del self._entries[entry_id]

    def balances(self):
        totals = {}
        for changes in self._entries.values():
            for name, change in changes:
                totals[name] = totals.get(name, 0) + change
        return dict(sorted(totals.items()))

    def settle(self):
        balances, transfers = self.balances(), []

        def pay(sender, receiver):
            amount = min(-balances[sender], balances[receiver])
            balances[sender] += amount
            balances[receiver] -= amount
            transfers.append(Transfer(sender, receiver, amount))

        for name in balances:
            twins = [other for other in balances if balances[other] == -balances[name] > 0]
            if twins:
                pay(name, twins[0])
        while any(balances.values()):
            pay(min(balances, key=balances.get), max(balances, key=balances.get))
        return transfers
