import pytest

from fusion_engine.basics.errors import SettingsError
from fusion_engine.settings.sweep import SweepSettings


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"seeds": [1, 1]}, "listed twice"),
        ({"draws": 5}, "can't take effect without search"),
        ({"tune_seeds": 1}, "can't take effect without tune"),
        ({"variants": {"a": {"rule": "average"}}, "tune": {"rule": ["cumulative"]}}, "swept twice"),
        ({"seeds": []}, "at least 1"),
        ({"grid": {"rule": "average"}}, "valid list"),
        ({"grid": {"seed": [1, 2]}}, 'under "seeds"'),
        ({"grid": {"rule": ["average"]}, "tune": {"rule": ["average"]}}, "swept twice"),
        ({"grid": {"rule": ["average"]}, "variants": {"a": {"rule": "average"}}}, "swept twice"),
        ({"variants": {"phd": {}}, "baseline": "pdh"}, 'Did you mean "phd"'),
        ({"search": {"train.lr": {"low": 1, "high": 1}}}, "must be under high"),
        ({"search": {"train.lr": {"low": 0, "high": 1, "log": True}}}, "must exceed 0"),
        ({"search": {"train.epochs": {"low": 0.5, "high": 3, "integer": True}}}, "whole numbers"),
        ({"grid": {key: list(range(100)) for key in "abcdef"}}, "the limit is 100,000"),
    ],
)
def test_mistakes_name_their_cause(given, message):
    with pytest.raises(SettingsError, match=message):
        SweepSettings.parse(given)


def test_nested_keys_mean_the_same_as_dotted_ones():
    span, phd = {"low": 1, "high": 2}, {"name": "phd", "alpha": 3}
    nested = {
        "variants": {"a": {"train": {"epochs": 3}, "divergence": phd}, "b": None},
        "grid": {"train": {"lr": [0.1]}},
        "search": {"train": {"ramp": span}},
    }
    dotted = {
        "variants": {"a": {"train.epochs": 3, "divergence": phd}, "b": {}},
        "grid": {"train.lr": [0.1]},
        "search": {"train.ramp": span},
    }
    assert SweepSettings.parse(nested) == SweepSettings.parse(dotted)
    assert SweepSettings.parse(nested).variants == dotted["variants"]
