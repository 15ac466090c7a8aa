"""The figures about a model's evidence, each in one plain sentence and beside its chance level."""

from typing import Any

# A figure's name, its title, and the sentence that its value goes into.
_SENTENCES = {
    "on_target": ("On target", "In correct answers, {} of the evidence lies on what was marked in the photo."),
    "on_object": ("On the object", "{} of all peaks, the weak ones too, lie exactly on what was marked."),
    "activation_precision": ("Heat on the object", "{} of the hottest part of a heat map lies on what was marked."),
    "inside": ("From inside the box", "Pasted into another photo, a box takes {} of its evidence along."),
    "outside": ("From outside the box", "With the box covered, {} of its evidence stays behind. Less is better."),
    "similarity_drop": ("Needs its box", "Blanking a box lowers its similarity by {}."),
    "peak_stability": ("Steady under noise", "{} of the peaks follow the photo and stay put when noise is added."),
    "on_target_stability": ("Steady and on target", "{} of the peaks lie on what was marked and stay put under noise."),
    "outside_stability": (
        "Steady in other surroundings",
        "{} of the peaks stay put when all else is drowned in noise.",
    ),
    "parked": ("Parked", "{} of the peaks lie in the same place whatever the photo shows. Less is better."),
    "on_part": ("On a part", "{} of the boxes hold a labelled part."),
    "consistency": ("Consistent", "{} of the prototypes find the same part in at least four photos out of five."),
    "on_part_stability": ("Steady and on a part", "{} of the boxes hold a part, and the same parts under noise."),
    "distinctiveness": ("Spread out", "The five strongest boxes of a photo are {} clear of each other."),
}


def findings(results: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of the figures that `results` has."""
    steady_by_chance, box = results.get("peak_stability_chance", 0), results.get("box_area", 0)
    borrowed = {
        "activation_precision": results.get("on_object_chance"),
        "inside": box,  # as if every pixel counted the same
        "outside": 100 - box,
        "similarity_drop": results.get("similarity_drop_random"),
        "on_target_stability": steady_by_chance * results.get("on_target_chance", 0) / 100,
        "outside_stability": steady_by_chance,
        "parked": 0,
    }
    return [
        {
            "name": name,
            "title": title,
            "sentence": sentence.format(f"{round(results[name])}%".replace("-", "−")),
            "value": results[name],
            "chance": results.get(f"{name}_chance", borrowed.get(name)),
        }
        for name, (title, sentence) in _SENTENCES.items()
        if name in results
    ]
