"""Save the workspaces that killed runs left, remove their containers, and free stale images and caches.

examples:
  cbrun clean
  cbrun clean --all
"""

import logging
from argparse import ArgumentParser, Namespace

log = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also free the images and caches that are still current")
    parser.add_argument("--cache-root", metavar="DIR", help="the one that the runs were given")


def main(args: Namespace) -> int:
    from tabulate import tabulate

    from cbrun import docker
    from cbrun.runs import clean
    from cbrun.text import count

    docker.engine()
    dead, live = clean.clear_dead_runs()
    freed = [dead]
    if live:
        log.info(
            "Images and caches are kept while %s going on.", f"{count(live, 'run')} {'is' if live == 1 else 'are'}"
        )
    else:
        freed += [clear(everything=args.all) for clear in (clean.clear_images, clean.clear_volumes, clean.clear_files)]
    rows = [(what, number, "" if size is None else f"{size / 1e6:,.1f} MB") for what, number, size in freed]
    print(tabulate(rows, ["removed", "number", "freed"], colalign=("left", "right", "right")))
    return 0
