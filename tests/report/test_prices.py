import pytest
from genai_prices import Usage, calc_price

from cbrun.agents.prices import Price, load_prices, priced
from cbrun.errors import InputError
from cbrun.records import TokenUsage

TOKENS = {"input_tokens": 100_000, "cached_input_tokens": 60_000, "cache_write_tokens": 10_000, "output_tokens": 2000}


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-5", "openai/gpt-5.5", "gpt-5.5"])
def test_long_session_costs_the_sum_of_its_requests_not_the_long_context_price(model):
    request = Usage(input_tokens=100_000, cache_read_tokens=60_000, cache_write_tokens=10_000, output_tokens=2000)
    each = float(calc_price(request, model.split("/")[-1]).total_price)
    usage = priced(TokenUsage(**{name: tokens * 50 for name, tokens in TOKENS.items()}), model, {})
    assert (usage.cost_usd, usage.cost_source) == (pytest.approx(each * 50), "price_library")


def test_users_price_comes_before_the_clis_figure_and_that_before_the_library():
    reported = TokenUsage(**TOKENS, cost_usd=7.0)
    mine = priced(reported, "OpenAI/GPT-5.5", {"gpt-5.5": Price(input=10, output=100, cached_input=1)})
    assert (mine.cost_usd, mine.cost_source) == (pytest.approx(0.3 + 0.06 + 0.1 + 0.2), "user")
    theirs = priced(reported, "openai/gpt-5.5", {})
    assert (theirs.cost_usd, theirs.cost_source) == (7.0, "cli")


@pytest.mark.parametrize("usage", [TokenUsage(**TOKENS), TokenUsage(**TOKENS, cost_usd=0.0), TokenUsage()])
def test_unknown_cost_is_never_zero(usage):
    assert priced(usage, "nobody/no-such-model", {}).cost_usd is None


def test_free_model_of_the_users_costs_zero_and_half_known_tokens_give_a_lower_bound():
    assert priced(TokenUsage(**TOKENS), "local/m", {"local/m": Price(input=0, output=0)}).cost_usd == 0
    assert priced(TokenUsage(output_tokens=5), "local/m", {"local/m": Price(input=1, output=1)}).partial


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("p.yaml", b"\xef\xbb\xbfMy/Model:\r\n  input: 1.5\r\n\r\n  output: 6\r\n"),
        ("p.JSON", '{"my/model": {"input": 1.5, "output": "6"}}'.encode("utf-16")),
    ],
)
def test_price_file_is_read_as_users_save_it(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert load_prices(tmp_path / name) == {"my/model": Price(input=1.5, output=6)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m: {input: 1, output: 2, cache_writes: 1}", 'm: .*Did you mean "cache_write"'),
        ("m: {input: -1, output: 2}", "m: input"),
        ("m: {input: .nan, output: 2}", "m: input"),
        ("m: {input: 1}", "output"),
        ("m: {input: 1, output: 2}\nM: {input: 3, output: 2}", "stands twice"),
        ("", "p.yaml"),
    ],
)
def test_bad_price_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_prices(tmp_path / "p.yaml")
