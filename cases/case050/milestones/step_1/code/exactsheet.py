"""A spreadsheet with exact arithmetic."""

import operator
import re
from enum import Enum
from fractions import Fraction

NUMBER = r"[0-9]+(?:\.[0-9]+)?"
TOKEN = re.compile(rf"{NUMBER}|[^ \t]")


class Error(Enum):
    DIV0 = "#DIV/0!"
    NUM = "#NUM!"


class FormulaError(ValueError):
    def __init__(self, position):
        super().__init__(f"bad syntax at position {position}")
        self.position = position


def _power(base, exponent):
    return Error.NUM if exponent.denominator != 1 or abs(exponent) > 1000 else base**exponent


OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": _power}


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


def _run(program):
    stack = []
    for kind, argument in program:
        if kind == "number":
            stack.append(argument)
        else:
            stack[-2:] = [_calculate(OPERATORS[argument], stack[-2:])]
    return stack[0]


def evaluate(formula):
    return _run(_Parser(formula).program)
