"""A spreadsheet with exact arithmetic."""

import operator
import re
from enum import Enum
from fractions import Fraction

NUMBER = r"[0-9]+(?:\.[0-9]+)?"
TOKEN = re.compile(rf"{NUMBER}|[$A-Za-z][$A-Za-z0-9]*|[^ \t]")
REFERENCE = re.compile(r"(\$?)([A-Za-z]{1,2})(\$?)([1-9][0-9]{0,3})")
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
COLUMNS = [*LETTERS, *(first + second for first in LETTERS for second in LETTERS)]


class Error(Enum):
    DIV0 = "#DIV/0!"
    NUM = "#NUM!"
    VALUE = "#VALUE!"
    CYCLE = "#CYCLE!"


class FormulaError(ValueError):
    def __init__(self, position):
        super().__init__(f"bad syntax at position {position}")
        self.position = position


def _power(base, exponent):
    return Error.NUM if exponent.denominator != 1 or abs(exponent) > 1000 else base**exponent


OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": _power}


def _cell(address):
    """(row, column), so that cells sort in reading order."""
    match = REFERENCE.fullmatch(address)
    if not match or "$" in address:
        raise ValueError(f"not an address: {address!r}")
    return int(match[4]), COLUMNS.index(match[2].upper())


class _Parser:
    """Turns a formula into a postfix program of (kind, argument), which runs without recursion."""

    def __init__(self, formula):
        self.tokens = [(match[0], match.start()) for match in TOKEN.finditer(formula)] + [("", len(formula))]
        self.tokens.reverse()
        self.program = []
        self.sum()
        self.need("")

    def take(self, pattern):
        return self.tokens.pop()[0] if re.fullmatch(pattern, self.tokens[-1][0]) else None

    def need(self, pattern):
        if (token := self.take(pattern)) is None:
            raise FormulaError(self.tokens[-1][1])
        return token

    def chain(self, pattern, operand):
        operand()
        while symbol := self.take(pattern):
            operand()
            self.program.append(("operator", symbol))

    def sum(self):
        self.chain("[-+]", self.product)

    def product(self):
        self.chain("[*/]", self.signed)

    def signed(self):
        if symbol := self.take("[-+]"):
            self.program.append(("number", Fraction(0)))
        else:
            self.atom()
            while self.take("%"):
                self.program += [("number", Fraction(100)), ("operator", "/")]
            symbol = self.take(r"\^")
        if symbol:
            self.signed()
            self.program.append(("operator", symbol))

    def atom(self):
        if number := self.take(NUMBER):
            self.program.append(("number", Fraction(number)))
        elif reference := self.take(REFERENCE):
            self.program.append(("cell", _cell(reference.replace("$", ""))))
        else:
            self.need(r"\(")
            self.sum()
            self.need(r"\)")


def _calculate(function, values):
    for value in values:
        if isinstance(value, Error):
            return value
    try:
        return function(*values)
    except ZeroDivisionError:
        return Error.DIV0


def _run(program, values):
    stack = []
    for kind, argument in program:
        if kind == "number":
            stack.append(argument)
        elif kind == "cell":
            value = values.get(argument, Fraction(0))
            stack.append(Error.VALUE if isinstance(value, str) else value)
        else:
            stack[-2:] = [_calculate(OPERATORS[argument], stack[-2:])]
    return stack[0]


def evaluate(formula):
    return _run(_Parser(formula).program, {})


class Sheet:
    def __init__(self):
        self._sources, self._programs = {}, {}

    def set(self, address, source):
        cell = _cell(address)
        self._programs[cell] = _Parser(source[1:]).program if source.startswith("=") else []
        self._sources[cell] = source
        if not source:
            del self._sources[cell], self._programs[cell]

    def source(self, address):
        return self._sources.get(_cell(address), "")

    def get(self, address):
        start = _cell(address)
        if start not in self._sources:
            return None
        # Depth first, on a stack of our own: chains are longer than Python's recursion limit.
        values, trail = {}, {start: self._inputs(start)}
        while trail:
            cell = next(reversed(trail))
            needed = next(trail[cell], None)
            if needed is None:
                trail.popitem()
                values[cell] = self._value(cell, values)
            elif needed in trail:
                return Error.CYCLE
            elif needed not in values:
                trail[needed] = self._inputs(needed)
        return values[start]

    def _inputs(self, cell):
        for kind, argument in self._programs[cell]:
            if kind == "cell" and argument in self._sources:
                yield argument

    def _value(self, cell, values):
        if self._programs[cell]:
            return _run(self._programs[cell], values)
        source = self._sources[cell]
        return Fraction(source) if re.fullmatch(f"-?{NUMBER}", source) else source
