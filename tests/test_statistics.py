"""Each statistic against a value worked out by hand, and the intervals against simulation."""

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from pinet_timm.evaluation import curves
from pinet_timm.evaluation.classification import calibration_error, outcome_figures, weakest_first
from pinet_timm.evaluation.intervals import auc_interval, class_balance, mean_interval
from pinet_timm.evaluation.outcomes import Outcomes
from pinet_timm.explanation.review import Prediction
from pinet_timm.pages.scorecard import photos_to_show

ROWS = [  # the true class, the probabilities of a, b and c, unfamiliar, and the share of evidence on target
    (0, [0.9, 0.05, 0.05], False, 1.0),
    (0, [0.9, 0.06, 0.04], False, 0.5),
    (0, [0.5, 0.3, 0.2], False, np.nan),
    (0, [0.2, 0.7, 0.1], False, np.nan),
    (1, [0.1, 0.7, 0.2], True, 0.0),
    (1, [0.5, 0.4, 0.1], False, np.nan),
    (1, [0.3, 0.2, 0.5], False, np.nan),
]


@pytest.fixture
def outcomes():
    labels, probabilities, flags, on_target = map(np.array, zip(*ROWS))
    predictions = [Prediction("", "", max(row), flag, max(row) < 0.6) for row, flag in zip(probabilities, flags)]
    on_target = np.stack([on_target, 0.2 + 0 * on_target], 1)
    return Outcomes(list("abc"), [None] * 7, predictions, probabilities, labels, np.arange(7), on_target)


def test_each_figure_by_hand(outcomes):
    figures = outcome_figures(outcomes)
    assert figures["confusion"] == [[3, 1, 0], [1, 1, 1], [0, 0, 0]]
    shares = {
        "accuracy": 4 / 7,
        "balanced_accuracy": (3 / 4 + 1 / 3) / 2,
        "auc": (9.5 / 12 + 8.5 / 12) / 2,  # the pairs that are ranked rightly, a tie counting half
        "calibration_error": (abs(1.8 - 2) + abs(1.4 - 1) + abs(1.5 - 1)) / 7,
        "on_target": 1.5 / 3,
        "on_target_chance": 0.2,
        "unfamiliar": 1 / 7,
        "needs_review": 4 / 7,
        "error_when_passed": 1 / 3,
    }
    assert {name: figures[name] / 100 for name in shares} == pytest.approx(shares)
    assert [figures["counts"][name] for name in ("accuracy", "on_target", "error_when_passed")] == [7, 3, 3]
    keys = ("support", "sensitivity", "specificity", "precision")
    assert [[one[key] for key in keys] for one in figures["by_class"].values()] == [
        pytest.approx([4, 75, 200 / 3, 75]),
        pytest.approx([3, 100 / 3, 75, 50]),
        pytest.approx([0, None, 600 / 7, 0]),
    ]
    assert weakest_first(figures["by_class"]) == ["b", "a"]
    assert all(low <= figures[name] <= high for name, (low, high) in figures["intervals"].items())


def test_each_curve_by_hand(outcomes):
    assert curves.accuracy_by_coverage(outcomes.sureness, outcomes.correct) == [[28.57, 100], [57.14, 75], [100, 57.14]]
    assert curves.roc(outcomes, 0) == [[0, 0], [0, 50], [33.33, 75], [66.67, 75], [66.67, 100], [100, 100]]
    bins = [[one["said"], one["right"], one["photos"]] for one in curves.reliability(outcomes)]
    assert np.allclose(bins, [[50, 100 / 3, 3], [70, 50, 2], [90, 100, 2]])


def test_a_full_page_keeps_a_photo_of_every_cell_and_errors_first(outcomes):
    assert photos_to_show(outcomes, 3) == [3, 5, 6]
    assert photos_to_show(outcomes, 5) == [0, 3, 4, 5, 6]


def test_true_probabilities_show_the_calibration_error_of_chance():
    random = np.random.default_rng(0)
    sureness = random.uniform(0.4, 1, 200)
    errors, by_chance = zip(*(calibration_error(sureness, random.random(200) < sureness) for _ in range(300)))
    assert np.mean(errors) == pytest.approx(by_chance[0], rel=0.06)


@pytest.mark.parametrize(("right", "count"), [(5, 14), (36, 40), (40, 40), (0, 10)])
def test_an_interval_is_clopper_pearsons_and_copies_do_not_narrow_it(right, count):
    correct, exact = np.arange(count) < right, 100 * np.array(binomtest(right, count).proportion_ci())
    assert mean_interval(correct, np.ones(count), np.arange(count)) == pytest.approx(exact, abs=1.2)
    copied = np.tile(correct, 6), np.ones(6 * count), np.tile(np.arange(count), 6)
    assert mean_interval(*copied) == pytest.approx(exact, abs=1.2)


def coverage(truth, trial, trials=250):
    random = np.random.default_rng(0)
    return np.mean([low <= 100 * truth <= high for low, high in (trial(random) for _ in range(trials))])


@pytest.mark.parametrize("accuracy", [0.7, 0.95])
def test_intervals_cover_the_accuracy_of_grouped_photos_only_if_they_know_the_groups(accuracy):
    groups = np.repeat(np.arange(20), np.arange(20) % 4 * 4 + 2)

    def trial(random, families=groups):
        rates = random.beta(accuracy / 2, (1 - accuracy) / 2, 20)
        return mean_interval(random.random(len(groups)) < rates[groups], np.ones(len(groups)), families)

    assert coverage(accuracy, trial) >= 0.93
    assert coverage(accuracy, lambda random: trial(random, np.arange(len(groups)))) < 0.8


def test_intervals_cover_balanced_accuracy_and_auc_with_a_rare_class():
    labels, alone = np.repeat([0, 1], [32, 8]), np.arange(40)

    def balanced(random):
        return mean_interval(random.random(40) < np.array([0.95, 0.6])[labels], class_balance(labels), alone)

    def auc(random):
        scores = random.normal(1.2 * labels)
        return auc_interval(np.stack([-scores, scores], 1), labels, alone)

    assert 0.93 <= coverage(0.775, balanced) < 1
    assert 0.93 <= coverage(norm.cdf(1.2 / 2**0.5), auc) < 1
