import numpy as np
import pandas as pd
import pytest

from pccore.circuit.columns import Column
from pccore.circuit.families import Bernoulli, Binomial, Categorical, DiscretizedLogistic, Gaussian
from pccore.circuit.leaf import Leaf
from pccore.errors import InputError
from pccore.storage.dataset import dataset, describe_columns


class Poisson(Leaf):
    names = ("rate",)


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(300),
            "city": random.choice(["Oslo", "Lima", None], 300),
            "member": random.random(300) < 0.5,
            "floor": random.integers(0, 3, 300),
            "visits": random.poisson(3, 300),
            "balance": random.integers(-5000, 5000, 300),
            "height": random.normal(size=300),
            "size": pd.Categorical(["S"] * 300, ["S", "M"]),
            "code": [f"k{row}" for row in range(300)],
            "day": pd.date_range("2020-01-01", periods=300),
            "tags": [[1]] * 300,
            "nothing": None,
        }
    )


def test_a_mixed_table(table):
    data = dataset(table)
    assert data.columns == (
        Column(Categorical(2), "city", ("Lima", "Oslo")),
        Column(Categorical(2), "member", (False, True)),
        Column(Categorical(3), "floor"),
        Column(DiscretizedLogistic(256), "visits"),
        Column(Gaussian(), "balance", whole=True),
        Column(Gaussian(), "height"),
        Column(Categorical(2), "size", ("M", "S")),
    )
    for note, name in zip(data.notes, ["id", "code", "day", "tags", "nothing"], strict=True):
        assert f"--drop {name}" in note
    np.testing.assert_equal(data.read()[:, 0], table.city.map({"Lima": 0, "Oslo": 1}).to_numpy(float))
    assert (dataset(table.assign(visits=100), data.columns).read()[:, 3] == 100).all()


def test_choices_override_the_inference(table):
    leaves = {"id": "gaussian", "city": "bernoulli", 3: "binomial", "visits": Poisson(), "member": "logistic:4"}
    data = dataset(table.iloc[:, :6], leaves=leaves, drop="balance")
    assert data.notes == ()
    assert data.columns == (
        Column(Gaussian(), "id", whole=True),
        Column(Bernoulli(), "city", ("Lima", "Oslo")),
        Column(DiscretizedLogistic(4), "member"),
        Column(Binomial(2), "floor"),
        Column(Poisson(), "visits", whole=True),
    )


@pytest.mark.parametrize(
    ("rows", "leaves", "column"),
    [
        ([[0, 0]], None, Column(Categorical(2))),
        ([[0, 4.0], [-1, np.nan]], None, Column(Categorical(5))),
        ([[None, 2], [None, 0]], None, Column(Categorical(3))),
        ([[0, 3], [999, 900]], None, Column(Categorical(1000))),
        ([[1, -1], [-1, 1]], None, Column(Categorical(2), labels=(-1, 1))),
        ([[0, 9]], "logistic", Column(DiscretizedLogistic(10))),
        ([[0, 9]], {1: "gaussian", "*": "categorical"}, Column(Categorical(2))),
        ([[0, 9]], Categorical(256), Column(Categorical(256))),
    ],
)
def test_a_table_of_codes_shares_its_categories(rows, leaves, column):
    assert dataset(rows, leaves=leaves).columns[0] == column


def test_minus_one_is_a_value_under_a_name():
    data = dataset({"vote": [-1, 0, 1] * 5})
    assert data.columns[0].labels == (0, 1, -1) and data.read(0, 3)[:, 0].tolist() == [2, 0, 1]


def test_an_array_keeps_its_identifier():
    data = dataset(np.stack([np.arange(500), np.linspace(0, 1, 500)], 1))
    assert len(data.columns) == 2 and "--drop 0" in data.notes[0]


def test_columns_dropped_by_position_are_found_again():
    rows = np.array([[0, 7, 1], [1, 7, 1]])
    columns = dataset(rows, drop=[1]).columns
    assert dataset(rows, columns).read().tolist() == dataset(rows[:, ::2], columns).read().tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"leaves": "normal"}, "'normal' is not a leaf"),
        ({"leaves": {"town": "gaussian"}}, "no column 'town'"),
        ({"leaves": {"city": "gaussian"}}, "column 'city': '.*' is not a number"),
        ({"leaves": {"city": "categorical:5"}}, "has 2 categories"),
        ({"leaves": {"visits": "bernoulli"}}, "whole numbers 0 to 1"),
        ({"drop": range(12)}, "no columns left"),
    ],
)
def test_bad_choices_are_explained(table, choices, message):
    with pytest.raises(InputError, match=message):
        dataset(table, **choices)


def test_equal_columns_are_described_once():
    columns = dataset(np.zeros((1, 5)), leaves={4: "bernoulli"}).columns
    assert describe_columns(columns) == [
        {"name": "0-3", "count": 4, "leaf": "Categorical(categories=2)", "labels": None},
        {"name": "4", "count": 1, "leaf": "Bernoulli()", "labels": None},
    ]


def test_a_survey_is_not_a_table_of_codes():
    columns = dataset({"age": [*range(18, 90)] * 3, "sex": [0, 1] * 108}).columns
    assert columns[1].leaf.cardinality == 2 and columns[0].leaf.cardinality >= 90


def test_a_huge_value_is_refused():
    with pytest.raises(InputError, match=r"row 3.*beyond"):
        dataset({"size": [0.5, 1.5, 1.7e308]})
