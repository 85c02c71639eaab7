import pytest


def test_decimal_points_line_up(csvgrid):
    assert csvgrid('item,price\ntea,2.5\n"cake, large",-12\nmint,"0.125"\n') == [
        "| item        |   price |",
        "|-------------|--------:|",
        "| tea         |   2.5   |",
        "| cake, large | -12     |",
        "| mint        |   0.125 |",
    ]


def test_numbers_sit_at_the_right_of_a_wide_header(csvgrid):
    assert csvgrid("amount\n1\n2.5\n") == ["| amount |", "|-------:|", "|    1   |", "|    2.5 |"]


def test_header_is_not_lined_up_with_the_body(csvgrid):
    assert csvgrid("1.125,7\n3,0.5\n") == ["| 1.125 |   7 |", "|------:|----:|", "|     3 | 0.5 |"]


def test_empty_cells_leave_a_column_numeric(csvgrid):
    assert csvgrid("a,10\nb,\nc\nd,1\n", "-n") == ["| a | 10 |", "| b |    |", "| c |    |", "| d |  1 |"]


def test_column_without_values_is_not_numeric(csvgrid):
    assert csvgrid("1,2\n,x\n") == ["| 1 | 2 |", "|---|---|", "|   | x |"]


def test_header_alone_still_has_a_rule(csvgrid):
    assert csvgrid("\nab,\n") == ["| ab |   |", "|----|---|"]


@pytest.mark.parametrize("cell", ["1e3", "+1", ".5", "5.", "-", " 1", "1.2.3"])
def test_near_number_makes_a_column_text(csvgrid, cell):
    assert csvgrid(f"123456\n7\n{cell}\n", "-n") == ["| 123456 |", "| 7      |", f"| {cell:<6} |"]


def test_numbers_are_shown_as_written(csvgrid):
    assert csvgrid("007\n12345678901234567890.10\n", "-n") == [f"| {'007':>20}    |", "| 12345678901234567890.10 |"]


def test_width_counts_code_points(csvgrid):
    assert csvgrid("\u00e9日😀\nabcd\n", "-n") == ["| \u00e9日😀  |", "| abcd |"]


def test_escapes_count_towards_the_width(csvgrid):
    assert csvgrid("a|\\\t\nb\n", "-n") == [r"| a\|\\\t |", "| b       |"]


def test_control_characters_are_shown_in_hexadecimal(csvgrid):
    assert csvgrid("\x1b\x7f,a\x00b\n", "-n") == [r"| \x1b\x7f | a\x00b |"]


def test_only_cells_over_the_width_are_shortened(csvgrid):
    assert csvgrid("abcd,abcde,ab\n", "-n", "-w", "4") == ["| abcd | abc… | ab |"]


def test_width_of_one_leaves_the_ellipsis(csvgrid):
    assert csvgrid("a,bc,|\n", "-n", "-w", "1") == ["| a | … | … |"]


def test_shortening_never_splits_a_character(csvgrid):
    assert csvgrid("日本語,日本語だ\n", "-n", "-w", "3") == ["| 日本語 | 日本… |"]


def test_shortening_never_splits_an_escape(csvgrid):
    assert csvgrid("a\x01b,ab\tcd\n", "-n", "-w", "5") == [r"| a… | ab\t… |"]


def test_numbers_are_not_shortened_but_their_header_is(csvgrid):
    assert csvgrid("total\n123456\n", "-w", "3") == ["|    to… |", "|-------:|", "| 123456 |"]


def test_number_in_a_text_column_is_shortened(csvgrid):
    assert csvgrid("123456\nx\n", "-n", "-w", "3") == ["| 12… |", "| x   |"]
