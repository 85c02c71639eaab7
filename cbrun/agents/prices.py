"""What a trial's tokens cost: the user's prices, else the CLI's own figure, else the price library's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from cbrun import files
from cbrun.errors import InputError
from cbrun.records import TokenUsage

PerMillion = Annotated[float, Meta(ge=0, le=1e6)]


class Price(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. A cache price that is left out is the input price."""

    input: PerMillion
    output: PerMillion
    cached_input: PerMillion | None = None
    cache_write: PerMillion | None = None


def load_prices(path: Path) -> dict[str, Price]:
    """Read a `--prices` file. The keys are lower-case model names."""
    listed = files.read_settings(path, dict[str, Any])
    prices: dict[str, Price] = {}
    for model, entry in listed.items():
        price = files.convert(entry, Price, f"{path}: {model}")
        if prices.setdefault(model.strip().lower(), price) != price:
            raise InputError(f'{path}: the model "{model}" stands twice, with different prices. Keep one.')
    return prices


def user_price(model: str, prices: Mapping[str, Price]) -> Price | None:
    """The entry for `provider/model`, else the one for `model`."""
    return prices.get(model.lower()) or prices.get(model.lower().split("/", 1)[-1])


def priced(usage: TokenUsage, model: str | None, prices: Mapping[str, Price]) -> TokenUsage:
    """`model` is as the user typed it, with its provider."""
    if model and (usage.input_tokens or usage.output_tokens):
        if price := user_price(model, prices):
            return _at(price, usage, "user")
        # A CLI reports 0 for a model that it has no price for.
        if not usage.cost_usd:
            price = _library_price(model)
            return _at(price, usage, "price_library") if price else replace(usage, cost_usd=None, cost_source=None)
    return usage if usage.cost_usd is None else replace(usage, cost_source="cli")


def _at(price: Price, usage: TokenUsage, source: str) -> TokenUsage:
    read, written = usage.cached_input_tokens or 0, usage.cache_write_tokens or 0
    millionths = (
        max((usage.input_tokens or 0) - read - written, 0) * price.input
        + read * (price.input if price.cached_input is None else price.cached_input)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + (usage.output_tokens or 0) * price.output
    )
    partial = usage.partial or usage.input_tokens is None or usage.output_tokens is None
    return replace(usage, cost_usd=round(millionths / 1e6, 9), cost_source=source, partial=partial)


def _library_price(model: str) -> Price | None:
    from genai_prices import Usage, calc_price
    from genai_prices.types import TieredPrices

    provider, name = model.split("/", 1) if "/" in model else (None, model)
    try:
        listed = calc_price(Usage(input_tokens=0), name, provider_id=provider).model_price
    except LookupError:
        return None

    def base(key: str) -> float | None:
        # A long-context tier applies to one request. A session's summed tokens would set it off wrongly.
        value = getattr(listed, key)
        return None if value is None else float(value.base if isinstance(value, TieredPrices) else value)

    fresh, output = base("input_mtok"), base("output_mtok")
    if fresh is None or output is None:
        return None
    return Price(input=fresh, output=output, cached_input=base("cache_read_mtok"), cache_write=base("cache_write_mtok"))
