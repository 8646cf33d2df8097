"""A number in a reply counts whole, however it is written."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp.readers.items import Item
from interp.tasks.matching import choice_verdict, verdict
from interp.tasks.queries import Reply

RIGHT = {
    "5270": ["5,270", "5 270", "5\u202f270", "5'270", "5{,}270", "5,270.00", "$5,270.", "５２７０"],
    "5,270": ["5270", "5 270"],
    "12": ["12.", "12, I think", "12.0", "10-12", "11,12,13", "(12)", "12，500人"],
    "1234567": ["1,234,567", "1.234.567", "12,34,567"],
    "12.5": ["12.50", "12,5"],
    "0.5": [".5"],
    "-12": ["−12"],
    "123": ["123 456"],
    "2024": ["1/3/2024", "March 1,2024", "2024-03-01"],
    "5270 tons": ["5,270 tons"],
    "COVID-19": ["covid-19"],
}
WRONG = {
    "12": [
        "12,500",
        "12.5",
        "125",
        "12,5",
        "12 500",
        "0.12",
        ".12",
        "-12",
        "12:30",
        "1/12",
        "1.12",
    ],
    "500": ["12,500", "500,000", "12 500"],
    "5270": ["5.270", "52,70", "5,270.5", "15,270"],
    "-12": ["12"],
    "7": ["007"],
    "v1.2": ["v1.2.3"],
    "room 12": ["room 12.5"],
}


@pytest.mark.parametrize(("table", "expected"), [(RIGHT, 1), (WRONG, 0)])
def test_a_number_counts_whole(table, expected):
    for answer, said in ((answer, x) for answer, each in table.items() for x in each):
        reply = Reply(f"It is {said} in all", "stop", chat=True)
        assert verdict(reply, [answer], "substring") == expected, (answer, said)


@given(
    st.integers(0, 10**9), st.integers(0, 999), st.sampled_from(["prefix", "exact", "substring"])
)
def test_only_the_same_number_is_right(number, more, match):
    assert verdict(Reply(f"{number:,}", "stop"), [str(number)], match) == 1
    assert verdict(Reply(f"{number + 1:,},{more:03}", "stop"), [f"{number + 1:,}"], match) == 0


@pytest.mark.parametrize(("answer", "said"), [("12", "12"), ("12", "12,"), ("5270", "5,2")])
def test_a_number_that_was_cut_off_is_not_judged(answer, said):
    assert math.isnan(verdict(Reply(f"It is {said}", "length"), [answer], "substring"))


def test_a_choice_is_named_by_its_whole_number():
    item = Item(id="x", document=".", answer="A", choices=("12", "500", "12500"))
    found = [choice_verdict(Reply(x, "stop", chat=True), item) for x in ("12", "12,500", "12.5")]
    assert found == [1, 0, 0]
