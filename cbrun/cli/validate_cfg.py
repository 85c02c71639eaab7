"""Check an --llm-config file, and show it with its secrets masked.

Example:
  cbrun validate-cfg llm.json
"""

import argparse
from pathlib import Path

MASK = "**********"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a model's settings, in the JSON form of OpenHands")


def main(args: argparse.Namespace) -> int:
    import json
    import re

    import msgspec

    from cbrun.agents.llm_config import load_llm_config
    from cbrun.text import printable

    config = load_llm_config(args.file)
    shown = msgspec.to_builtins(config)
    if config.api_key:
        shown["api_key"] = MASK
    if config.extra_headers:
        shown["extra_headers"] = dict.fromkeys(config.extra_headers, MASK)
    if config.base_url:
        shown["base_url"] = re.sub(r"(?<=//)[^/]*(?=@)|(?<=\?).+", MASK, config.base_url)
    print(printable(f"{args.file} is valid. No request was sent, so its key is untested."))
    print(json.dumps(shown, indent=2))
    return 0
