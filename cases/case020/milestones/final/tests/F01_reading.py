import pytest

READS = {
    "no_input": ("", []),
    "only_blank_lines": ("\n\r\n", []),
    "no_last_line_end": ("a,b", ["| a | b |"]),
    "crlf": ('a,b\r\nc,"d"\r\n', ["| a | b |", "| c | d |"]),
    "lone_cr": ("a\rb\r", [r"| a\rb\r |"]),
    "byte_order_mark": ('\ufeff"a",b\n', ["| a | b |"]),
    "later_byte_order_mark": ("a\n\ufeff\n", ["| a |", "| \ufeff |"]),
    "blank_lines": ("\na\n\r\n\nb\n\n", ["| a |", "| b |"]),
    "quoted_empty_record": ('a\n""\nb\n', ["| a |", "|   |", "| b |"]),
    "empty_fields": (",a,,", ["|   | a |   |   |"]),
    "spaces": (" a , b\n", ["|  a  |  b |"]),
    "quoted_delimiter": ('"a,b",c\n', ["| a,b | c |"]),
    "doubled_quotes": ('"""a"" b",""""', ['| "a" b | " |']),
    "quoted_line_ends": ('"a\r\n\nb"\n', [r"| a\r\n\nb |"]),
    "quote_inside_plain_field": ('5" nail, "a,b""\n', ['| 5" nail |  "a | b"" |']),
}


@pytest.mark.parametrize("name", READS)
def test_records_are_read(csvgrid, name):
    text, lines = READS[name]
    assert csvgrid(text, "-n") == lines


def test_short_records_are_filled(csvgrid):
    assert csvgrid("a\nb,c,d\ne,f\n") == ["| a |   |   |", "|---|---|---|", "| b | c | d |", "| e | f |   |"]


def test_field_can_be_huge(csvgrid):
    assert csvgrid("x" * 2_000_000 + ",y\n", "-w", "4", "-n") == ["| xxx… | y |"]


def test_many_columns(csvgrid):
    lines = csvgrid(",".join("x" * 20_000), "-n")
    assert [(len(line), line.count("| x ")) for line in lines] == [(80_001, 20_000)]


def test_many_rows(csvgrid):
    lines = csvgrid("x\n" * 100_000 + "end\n", "-n")
    assert (len(lines), lines[0], lines[-1]) == (100_001, "| x   |", "| end |")


FAULTS = {
    "never_closed": ('a\n"b\nc\nd\n', 2),
    "doubled_quote_closes_nothing": ('"a""', 1),
    "text_after_quote": ('a,b\n"c"d\n', 2),
    "space_after_quote": ('"a" ,b\n', 1),
    "lone_cr_after_quote": ('"a"\rb\n', 1),
    "closed_on_a_later_line": ('"a\nb\nc"d\n', 3),
    "after_blank_and_quoted_lines": ('\r\n"a\nb"\n\n"c', 5),
    "first_of_two": ('"a"b\n"c', 1),
}


@pytest.mark.parametrize("name", FAULTS)
def test_malformed_input_names_its_line(csvgrid, name):
    text, line = FAULTS[name]
    csvgrid.fails(text, status=1, says=f"csvgrid: line {line}: ")
