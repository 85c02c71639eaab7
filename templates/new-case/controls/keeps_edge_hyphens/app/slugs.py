import re


def slugify(title: str) -> str:
    if not re.search("[A-Za-z0-9]", title):
        raise ValueError("a title needs a letter or a digit")
    return re.sub("[^A-Za-z0-9]+", "-", title).lower()
