import pytest

from knndist.config.job import Job
from knndist.data.labels.classes import Classes
from knndist.data.matching import as_text
from knndist.errors import InputError


def learn(train, test=(), classes=None, **vote):
    sizes = train if isinstance(train, dict) else dict.fromkeys(train, 1)
    job = Job(train="train", test="test", out="out", vote=vote, input={"classes": classes or {}})
    return Classes.learn(sizes, test, job)


@pytest.mark.parametrize(
    ("label", "text"),
    [
        (1.0, "1"),
        (0.5, "0.5"),
        (float("nan"), ""),
        (None, ""),
        (True, "true"),
        (b"x", "x"),
        (-1, "-1"),
    ],
)
def test_a_label_as_text(label, text):
    assert as_text(label) == text


def test_numbers_sort_as_numbers_and_before_words():
    assert learn(["b", "10", "a", "9", "-1", "007", "7"]).names == (
        "-1",
        "007",
        "7",
        "9",
        "10",
        "a",
        "b",
    )


@pytest.mark.parametrize(
    ("sizes", "positive"),
    [
        ({"0": 1, "1": 9}, "1"),
        ({"-1": 1, "+1": 9}, "+1"),
        ({"Ham": 1, "SPAM": 9}, "SPAM"),
        ({"False": 1, "True": 9}, "True"),
        ({"no": 1, "yes": 9}, "yes"),
        ({"cat": 1, "dog": 9}, "cat"),
        ({"cat": 9, "dog": 1}, "dog"),
        ({"cat": 5, "dog": 5}, "dog"),
    ],
)
def test_the_default_positive_class(sizes, positive):
    classes = learn(sizes)
    assert (classes.names[classes.positive], classes.negative) == (positive, 1 - classes.positive)


def test_one_class_against_the_rest():
    classes = learn({"7": 2, "8": 3, "9": 4}, ["8", "5"], positive=8)
    assert (classes.names, classes.sizes, classes.positive) == (("not 8", "8"), (6, 3), 1)
    assert classes.of_label == {"7": 0, "8": 1, "9": 0, "5": 0}


def test_naming_the_default_positive_changes_nothing_whatever_the_test_set_holds():
    both = ["ham", "spam"], ["ham", "junk"]
    assert learn(*both) == learn(*both, positive="spam")
    assert (learn(*both).sizes, learn(*both).negative) == ((1, 0, 1), 0)


def test_test_labels_may_be_spelled_otherwise():
    classes = learn(["1", "Spam", "007"], ["+1", "1.0", "spam ", "7"])
    named = [classes.names[classes.of_label[label]] for label in ("+1", "1.0", "spam ", "7")]
    assert named == ["1", "1", "Spam", "7"]


def test_classes_are_merged_and_renamed():
    classes = learn({"easy": 2, "hard": 3, "spam": 4}, ["HARD"], {"ham": ["easy", "hard", "HARD"]})
    assert (classes.names, classes.sizes, classes.of_label["HARD"]) == (("ham", "spam"), (5, 4), 0)


@pytest.mark.parametrize("pair", [["Spam", "spam"], ["1", "1.0"]])
def test_two_spellings_in_training_are_refused_with_both_ways_out(pair):
    with pytest.raises(InputError, match="one class or two"):
        learn(pair)
    assert len(learn(pair, classes={pair[0]: [pair[1]]}).names) == 1
    assert len(learn(pair, classes={pair[0]: [pair[0]]}).names) == 2


def test_a_letters_case_makes_two_classes():
    assert learn(["a", "A"]).names == ("A", "a")


def test_class_weights():
    classes = learn({"a": 6, "b": 2, "c": 4}, ["a", "d"])
    assert classes.weights("balanced")[:3] == [4 / 6, 2, 1]
    assert classes.weights({"B": 3}) == [1, 3, 1, 1]
    with pytest.raises(InputError, match="class_weight names 'e', but the classes are 'a', 'b'"):
        classes.weights({"e": 1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"positive": "z"}, "vote.positive names 'z'"),
        ({"threshold": 0.3}, "needs a positive class"),
        ({"threshold": "f_score"}, "needs a positive class"),
        ({"test": ["a.", "b."]}, r"no label in test \('a.', 'b.'\).*input.classes"),
        ({"classes": {"x": ["a"], "y": ["a"]}}, "puts 'a' in both"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(InputError, match=message):
        learn("abc", **settings)
