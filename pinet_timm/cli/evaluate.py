"""Score a model on test photos: accuracy, and how consistent, stable and faithful its evidence is."""

import json
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

import pinet_timm
from pinet_timm.cli import options
from pinet_timm.cli.explain import add_source_names
from pinet_timm.cli.review import add_max_error
from pinet_timm.cli.scores import say_scores


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    options.add_ensemble(parser)
    parser.add_argument("--output", metavar="DIR", type=Path, help="also write a page and predictions.csv here")
    parser.add_argument("--overwrite", action="store_true", help="replace what an earlier run wrote there")
    add_source_names(parser)
    parser.add_argument("--all", action="store_true", help="print every figure, not only the main ones")
    add_max_error(parser)
    parser.add_argument(
        "--json", metavar="FILE", type=Path, help="also write every figure here, by class and by sigma too"
    )
    parser.add_argument(
        "--sigmas", metavar="S", type=float, nargs="+", default=[0.2], help="noise levels (default: 0.2)"
    )
    parser.add_argument("--quick", action="store_true", help="leave out JPEG, blur, brightness and faithfulness")
    parser.add_argument("--uncertain", action="store_true", help="use the uncertain prototypes on the real photos")
    parser.add_argument(
        "--unseen", action="store_true", help="vouch that a Hub model never trained on this unsplit data"
    )
    parser.add_argument("--update-card", action="store_true", help="put the figures into the model's config and card")
    options.add_data_name(parser)
    options.add_already_cropped(parser)
    options.add_precision(parser, "fp32")
    options.add_seed(parser)
    options.add_skip(parser)


def run(args: Namespace) -> None:
    if args.update_card and (args.others or args.uncertain or args.sigmas[0] != 0.2):
        raise pinet_timm.PinetError(
            "A card holds one model's usual figures: leave out --with, --uncertain and --sigmas."
        )
    names = (
        "output",
        "overwrite",
        "source_names",
        "max_error",
        "others",
        "sigmas",
        "quick",
        "uncertain",
        "unseen",
        "already_cropped",
        "precision",
        "seed",
        "skip_unreadable",
    )
    from pinet_timm.runs import saving  # which loads torch
    from pinet_timm.writer import on_first_process, peek_json, writing_file

    def holds_figures(path: Path) -> bool:
        content = peek_json(path)
        return {"photos", "by_sigma"} <= content.keys() and not any(isinstance(one, str) for one in content.values())

    with on_first_process(writing_file(args.json, holds_figures) if args.json else nullcontext()) as draft:
        model = pinet_timm.load_model(args.model)
        with on_first_process(saving.updating_run(model) if args.update_card else nullcontext()) as folder:
            data = options.data_of(args)
            results = pinet_timm.evaluate(model, data, **{name: getattr(args, name) for name in names})
            say_scores(results, args.all)
            for sigma, figures in list(results["by_sigma"].items())[1:]:
                options.say(f"\nAt sigma {sigma}:")
                options.say_figures(figures)
            if args.output:
                options.say(f"\nOpen {args.output / 'index.html'}")
            if draft:
                draft.write_text(json.dumps(results, indent=2), "utf-8")
            if folder:
                saving.write_results(model, folder, results, args.data_name or "", data.hub_id or "")
