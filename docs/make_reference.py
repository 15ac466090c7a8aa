"""Writes reference.md from the command's parser, the recipes and the public functions. Run `make reference`."""

import inspect
import re
from argparse import Action
from pathlib import Path

import pinet_timm
from pinet_timm.cli import build_parser
from pinet_timm.cli.train import all_settings
from pinet_timm.methods.recipe import RECIPES


def _row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _flag(action: Action) -> str:
    value = "" if action.nargs == 0 else action.metavar or ",".join(action.choices or ())
    words = " ".join([*action.option_strings[:1], str(value)]).strip() + "..." * (action.nargs == "+")
    return _row(f"`{words}`", (action.help or "") % vars(action))


def _commands() -> list[str]:
    lines, skipped = [], {"help", *all_settings()}
    for name, parser in build_parser()[1].items():
        actions = [a for a in parser._actions if a.dest not in (skipped if name in ("train", "crossval") else {"help"})]
        lines += [f"### pinet {name}", "", parser.description, "", _row("argument", "meaning"), _row("---", "---")]
        lines += [*map(_flag, actions), ""]
    return lines


def _settings() -> list[str]:
    lines = [_row("flag", "meaning", *(f"`{name}`" for name in RECIPES)), _row(*["---"] * (2 + len(RECIPES)))]
    for setting in all_settings().values():
        values = (getattr(recipe, setting.name, "") for recipe in RECIPES.values())
        texts = (f"{value:.3g}" if isinstance(value, float) else value for value in values)
        lines.append(_row(f"`--{setting.name.replace('_', '-')}`", setting.metadata["help"], *texts))
    return lines


def _functions() -> list[str]:
    lines = []
    for name in pinet_timm.__all__:
        thing, arguments = getattr(pinet_timm, name), ""
        if inspect.isfunction(thing):
            bare = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()]
            arguments = re.sub(r"=(<[^>]*>|\('.*?\))", "=...", str(inspect.Signature(bare)))
        lines.append(f"- `{name}{arguments}`: {inspect.cleandoc(thing.__doc__).split(chr(10) * 2)[0]}")
    return lines


def reference() -> str:
    return "\n".join(
        [
            "# Reference\n\nMade from the code by `make reference`.\n\n## Commands\n",
            "`pinet` is also `python -m pinet_timm`. Results go to stdout, and progress and warnings to stderr.\n",
            *_commands(),
            "## Recipe settings\n",
            "Each is a flag of `pinet train` and a keyword of `train`. A switch has a `--no-` form. A blank means "
            "that the recipe's method has no such setting.\n",
            *_settings(),
            "\n## Python\n\nAll are in `pinet_timm`, and `help()` on each has more.\n",
            *_functions(),
            "\nThe model's own methods are in [Backbones](backbones.md#the-model).\n",
        ]
    )


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference())
