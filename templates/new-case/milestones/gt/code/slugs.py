import re


def slugify(title: str) -> str:
    words = re.findall("[A-Za-z0-9]+", title)
    if not words:
        raise ValueError("a title needs a letter or a digit")
    return "-".join(words).lower()
