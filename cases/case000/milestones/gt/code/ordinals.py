def ordinal(n):
    if n < 0:
        raise ValueError(f"{n} is negative")
    if n % 100 in (11, 12, 13):
        return f"{n}th"
    return str(n) + {1: "st", 2: "nd", 3: "rd"}.get(n % 10, "th")
