"""Print a shell's completion script for cbrun and cbrun-judge.

examples:
  cbrun completion bash > ~/.local/share/bash-completion/completions/cbrun
  cbrun completion zsh > ~/.zfunc/_cbrun
"""

from argparse import ArgumentParser, Namespace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"))


def main(args: Namespace) -> int:
    import shtab

    from cbrun import benchmarks
    from cbrun.agents.spec import backends
    from cbrun.cli.main import COMMANDS, parser_for

    choices = {"backend": backends(), "benchmark": benchmarks.NAMES, "network": ("guarded", "sealed", "open", "host")}

    def completing(parser: ArgumentParser) -> ArgumentParser:
        for action in parser._actions:
            action.choices = choices.get(action.dest, action.choices)
            if any(word in str(action.metavar) for word in ("FILE", "DIR", "PATH")):
                vars(action)["complete"] = shtab.FILE
        return parser

    root = completing(parser_for("run", "cbrun"))
    commands = root.add_subparsers()
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, parents=[completing(parser_for(name, name))], add_help=False)
    print(shtab.complete(root, args.shell))
    if args.shell == "bash":
        print(shtab.complete(completing(parser_for("judge", "cbrun-judge")), args.shell))
    return 0
