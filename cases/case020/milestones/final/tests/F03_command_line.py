import pytest


def test_file_is_read_instead_of_standard_input(csvgrid, tmp_path):
    (tmp_path / "my data.csv").write_text("a,b\n")
    assert csvgrid("x\n", "-n", tmp_path / "my data.csv") == ["| a | b |"]


def test_dash_is_standard_input(csvgrid):
    assert csvgrid("x\n", "-n", "-") == ["| x |"]


@pytest.mark.parametrize("delimiter", ["\t", "-"], ids=["tab", "dash"])
def test_delimiter_replaces_the_comma(csvgrid, delimiter):
    assert csvgrid(delimiter.join(["a,b", '"c"', "", "d"]), "-d", delimiter, "-n") == ["| a,b | c |   | d |"]


def test_last_of_a_repeated_option_counts(csvgrid):
    assert csvgrid("abc;d:e\n", "-w", "1", "-d", ":", "-n", "-d", ";", "-w", "1000") == ["| abc | d:e |"]


USAGE_ERRORS = {
    "unknown_option": ["-x"],
    "missing_value": ["-w"],
    "width_zero": ["-w", "0"],
    "width_too_large": ["-w", "1001"],
    "width_that_overflows": ["-w", "4294967301"],
    "width_with_letters": ["-w", "5x"],
    "width_with_sign": ["-w", "+5"],
    "empty_delimiter": ["-d", ""],
    "long_delimiter": ["-d", ";;"],
    "quote_as_delimiter": ["-d", '"'],
    "option_after_file": ["-", "-n"],
}


@pytest.mark.parametrize("name", USAGE_ERRORS)
def test_usage_error(csvgrid, name):
    csvgrid.fails("a\n", *USAGE_ERRORS[name], status=2, says="usage: csvgrid")


def test_missing_file(csvgrid, tmp_path):
    csvgrid.fails("", tmp_path / "absent.csv", status=3, says=f"csvgrid: {tmp_path}/absent.csv: ")


def test_directory_is_not_an_empty_file(csvgrid, tmp_path):
    csvgrid.fails("", tmp_path, status=3, says=f"csvgrid: {tmp_path}: ")
