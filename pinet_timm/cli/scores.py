"""The figures of an evaluation as short tables."""

from typing import Any

from pinet_timm.cli.options import say, say_figures

_MAIN = ("on_target", "balanced_accuracy", "auc", "calibration_error", "needs_review", "error_when_passed")
_ABOUT_EVIDENCE = ("accuracy_noisy", "inside", "outside", "peak_stability", "consistency", "stability", "on_part")
_MOST_CLASSES = 6


def say_scores(results: dict[str, Any], everything: bool = False) -> None:
    """What matters most comes first: accuracy, the worst class, and whether the evidence is on target."""
    from pinet_timm.evaluation.classification import weakest_first  # which loads torch

    by_class, photos, cases = results["by_class"], results["photos"], results["cases"]
    weakest = weakest_first(by_class)
    worst = by_class[weakest[0]]
    right = sum(one["correct"] for one in by_class.values())
    related = f", in {cases} separate cases" if cases < photos else ""
    say(f"{'':<20}{'%':>6}  95% interval")
    say(
        _line("accuracy", results["accuracy"], results["intervals"]["accuracy"], f"{right} of {photos} photos{related}")
    )
    found = f"{_printable(weakest[0])}: {worst['correct']} of {worst['support']} found"
    say(_line("worst_class", worst["sensitivity"], worst["intervals"]["sensitivity"], found))
    shown = [name for name in (*_MAIN, *_ABOUT_EVIDENCE) if name in results]
    for name in shown:
        say(_line(name, results[name], results["intervals"].get(name), _remark(name, results)))
    if everything:
        say_figures({k: v for k, v in results.items() if isinstance(v, int | float) and k not in ("accuracy", *shown)})

    listed = weakest if everything else weakest[:_MOST_CLASSES]
    title = "class" if listed == weakest else f"weakest {len(listed)} of {len(weakest)} classes"
    say(f"\n{'sensitivity':>11}{'specificity':>13}{'precision':>11}{'support':>9}  {title}")
    for name in listed:
        one = by_class[name]
        rates = ["-" if one[key] is None else f"{one[key]:.1f}" for key in ("sensitivity", "specificity", "precision")]
        say("{:>11}{:>13}{:>11}{:>9}  {}".format(*rates, one["support"], _printable(name)))


def _line(name: str, value: float, interval: list[float] | None, remark: str) -> str:
    span = "{:.1f} to {:.1f}".format(*interval) if interval else ""
    return f"{name:<20}{value:>6.1f}  {span:<16}{remark}".rstrip()


def _remark(name: str, results: dict[str, Any]) -> str:
    """The figure's count, and its chance level if it has one."""
    count, chance = results["counts"].get(name), results.get(f"{name}_chance")
    words = [f"{count} photos"] if count else []
    if name in ("needs_review", "error_when_passed"):
        words = [f"{round(results[name] * count / 100)} of {count} photos"]
    if chance is not None:
        words.append(f"{chance:.1f} by chance")
    return "; ".join(words)


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
