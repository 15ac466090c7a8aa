"""Train a prototype classifier, and save it as a timm model folder."""

import logging
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import Field, fields
from typing import Any

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.methods.recipe import METHODS, RECIPES, Recipe

_EVERYDAY_SETTINGS = ("epochs", "batch_size", "flip", "rotation", "guide")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --output RUN [options]"
    options.add_output(parser, model=True)
    about = "a timm name, or a run folder or Hub id to fine-tune (default: %(default)s)"
    parser.add_argument("--model", metavar="NAME_OR_MODEL", default="pinet_resnet34.tv_in1k", help=about)
    parser.add_argument("--recipe", choices=RECIPES, help="default: default, or a trained model's own settings")
    parser.add_argument("--resume", action="store_true", help="go on with the run in --output")
    options.add_img_size(parser)
    for name in _EVERYDAY_SETTINGS:
        _add_setting(parser, all_settings()[name])

    data: Any = parser.add_argument_group("reading the data")
    options.add_data(data)
    options.add_group_by(data)
    data.add_argument("--crop", choices=("box", "none"), help="box trains on crops to the data's boxes or masks")
    options.add_skip(data)
    options.add_data_name(data)

    how: Any = parser.add_argument_group("running")
    how.add_argument("--no-pretrained", action="store_true", help="start the backbone from random weights")
    options.add_seed(how)
    options.add_precision(how, "auto")
    how.add_argument("--accumulate", metavar="N", type=int, default=1, help="cut each batch into N, to save memory")
    how.add_argument("--cache-mb", metavar="N", type=int, help="memory for decoded photos (default: 1024)")
    how.add_argument("--checkpoint-seconds", metavar="N", type=float, help="time between checkpoints (default: 60)")
    how.add_argument("--log-with", metavar="TRACKER", help="an Accelerate tracker, such as tensorboard")

    groups: dict[str, Any] = {}
    for name, setting in all_settings().items():
        if name not in _EVERYDAY_SETTINGS:
            users = ", ".join(key for key, recipe in RECIPES.items() if hasattr(recipe, name))
            title = "settings of every recipe" if hasattr(Recipe, name) else f"settings of {users}"
            groups[title] = groups.get(title) or parser.add_argument_group(title)
            _add_setting(groups[title], setting)


def all_settings() -> dict[str, Field[Any]]:
    """The settings of every method, each once."""
    return {one.name: one for settings in METHODS.values() for one in fields(settings)}


def _add_setting(parser: Any, setting: Field[Any]) -> None:
    kind, choices = type(setting.default), setting.metadata.get("choices")
    how: dict[str, Any] = {"type": kind, "metavar": "N"}
    how = {"action": BooleanOptionalAction} if kind is bool else {"choices": list(choices)} if choices else how
    about = f"{setting.metadata.get('help', '')} ({setting.default})"
    parser.add_argument("--" + setting.name.replace("_", "-"), help=about, **how)


def run(args: Namespace) -> None:
    from pinet_timm.data.inspection import in_brief  # which loads torch

    names = [*all_settings(), "seed", "crop", "img_size", "precision", "accumulate", "resume", "overwrite"]
    names += ["skip_unreadable", "cache_mb", "checkpoint_seconds", "log_with", "data_name"]
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    data = options.data_of(args)
    logging.getLogger(__name__).info(in_brief(data))
    pinet_timm.train(data, args.model, args.output, args.recipe, pretrained=not args.no_pretrained, **given)
    options.say(args.output)
