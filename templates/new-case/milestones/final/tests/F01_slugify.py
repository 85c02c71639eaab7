import pytest
from slugs import slugify


def test_letters_become_lower_case_and_digits_stay() -> None:
    assert slugify("Catch22") == "catch22"


def test_a_run_of_other_characters_is_one_hyphen() -> None:
    assert slugify("salt & pepper") == "salt-pepper"


def test_no_hyphen_at_either_end() -> None:
    assert slugify("(draft)") == "draft"


@pytest.mark.parametrize("title", ["", "?!"])
def test_title_without_letters_or_digits_is_an_error(title: str) -> None:
    with pytest.raises(ValueError):
        slugify(title)
