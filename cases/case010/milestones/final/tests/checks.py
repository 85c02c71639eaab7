def same(actual, expected):
    """Equal in type and order too, all the way down: 1.0 and True do not pass for 1."""
    assert type(actual) is type(expected), f"{actual!r} is not of the same type as {expected!r}"
    assert actual == expected, f"{actual!r} != {expected!r}"
    if isinstance(expected, dict):
        same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for got, wanted in zip(actual, expected, strict=True):
            same(got, wanted)
