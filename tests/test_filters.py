"""The one filter language, as the store's search and the listing of threads take it."""

import json
import operator
import random

import pytest

from langgraph_dynamodb import InvalidInputError, filters
from tests.support.graphs import chat, say, thread

VALUES = {
    "a": {"title": "Trip to ROME", "archived": True, "tags": ["x", 1], "home": {"city": "Rome"}},
    "b": {"title": "Große Reise", "archived": 1, "tags": [True], "home.city": "Oslo"},
    "c": {"title": "Taxes", "n": 5, "home": {"zip": None}},
    "d": {},
}
MATCHES = [
    ({"archived": True}, "a"),
    ({"archived": 1}, "b"),
    ({"archived": {"$ne": True}}, "bcd"),
    ({"archived": None}, "cd"),
    ({"archived": {"$in": [True, None]}}, "acd"),
    ({"title": {"$contains": "rome"}}, "a"),
    ({"title": {"$contains": "GROSSE"}}, "b"),
    ({"tags": {"$contains": 1}}, "a"),
    ({"tags": {"$contains": "X"}}, ""),
    ({"home.city": {"$in": ["Rome", "Oslo"]}}, "ab"),
    ({"home": {"city": {"$ne": "Rome"}}}, "c"),
    ({"home.zip": {"$exists": True}}, "c"),
    ({"title": {"$exists": False}}, "d"),
    ({"$or": [{"n": {"$gte": 5}}, {"archived": True}], "title": {"$gt": "Tb"}}, "a"),
    ({"$and": [{}, {"n": {"$or": [{"$lt": 1}, {"$gt": 4}]}}]}, "c"),
    ({"$or": []}, ""),
]
DEEP = {"n": 1}
for _ in range(40):
    DEEP = {"$and": [DEEP]}
REFUSALS = [
    ({"$nor": [{"n": 1}]}, r"unsupported operator '\$nor'"),
    ({"n": {"$gt": 1, "$regex": "x"}}, r"unsupported operator '\$regex'"),
    ({"$or": [{}, {"home": {"city": {"$like": "R"}}}]}, "unsupported operator"),
    ({"n": {"$ne": {"$size": 1}}}, "unsupported operator"),
    ({"n": [{"$size": 1}]}, "unsupported operator"),
    ({"n": {"$in": [{"$gt": 1}]}}, "where a plain value belongs"),
    ({"n.$gt": 1}, "where a field's name belongs"),
    ({"$and": [{"$gt": 1}]}, "where a field's name belongs"),
    ({"$or": {"n": 1}}, "needs a list of dicts"),
    ({"n": {"$in": "abc"}}, "needs a list"),
    ({"n": {"$exists": 1}}, "needs True or False"),
    ({"n": {"$gt": True}}, "needs a number"),
    (DEEP, "nested more than"),
]


def test_items_and_labels_pass_the_same_filters(world):
    store, saver = world.store(), world.saver()
    for name, value in VALUES.items():
        store.put(("all",), name, value)
        if value:
            saver.update_thread(name, labels=value)
        else:
            say(chat(saver), "hi", thread(name), durability="exit")

    for given, names in MATCHES:
        items = sorted(item.key for item in store.search(("all",), filter=given))
        threads = sorted(found.thread_id for found in saver.list_threads(labels=given))
        assert items == threads == list(names), given


def test_a_filter_that_means_nothing_is_refused_before_anything_is_read(world, wire):
    store, saver = world.store(), world.saver()
    for given, message in REFUSALS:
        with pytest.raises(InvalidInputError, match=f"^filter .*{message}"):
            store.search(("all",), filter=given)
        with pytest.raises(InvalidInputError, match=f"^labels .*{message}"):
            list(saver.list_threads(labels=given, limit=0))
    assert wire.take() == []


# The model compares JSON text, which tells True from 1 by itself.
ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
SCALARS = [None, True, False, 0, 1, 2, "", "1", "ab", "Ab", "B"]


def text(value):
    return json.dumps(value, sort_keys=True)


def passes(value, given):
    def holds(key, wanted):
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)([passes(value, one) for one in wanted])
        paths = {
            f"{outer}.{name}": member
            for outer, inner in value.items()
            if type(inner) is dict
            for name, member in inner.items()
        } | value
        tests = wanted if type(wanted) is dict else {"$eq": wanted}
        return all(is_true(key in paths, paths.get(key), *test) for test in tests.items())

    return all(holds(*entry) for entry in given.items())


def is_true(exists, found, name, operand):
    if name in ORDERINGS:
        return type(found) is type(operand) and ORDERINGS[name](found, operand)
    if name == "$contains" and type(found) is str:
        return type(operand) is str and operand.lower() in found.lower()
    if name == "$contains":
        return type(found) is list and text(operand) in map(text, found)
    if name == "$in":
        return text(found) in map(text, operand)
    if name == "$exists":
        return exists == operand
    return (text(found) == text(operand)) == (name == "$eq")


def any_value(dice):
    return dice.choice([*SCALARS, dice.sample(SCALARS, 1), dice.sample(SCALARS, 2)])


def any_object(dice):
    inner = {name: any_value(dice) for name in dice.sample("ab", dice.randrange(3))}
    names = dice.sample(["a", "b", "a.b"], dice.randrange(4))
    return {name: inner if dice.random() < 0.3 else any_value(dice) for name in names}


def any_filter(dice, depth=0):
    if depth < 2 and dice.random() < 0.3:
        members = [any_filter(dice, depth + 1) for _ in range(dice.randrange(4))]
        return {dice.choice(["$and", "$or"]): members}
    operands = {name: dice.choice([0, 1, "ab", "B"]) for name in ORDERINGS}
    operands |= {name: any_value(dice) for name in ("$eq", "$ne", "$contains")}
    operands |= {"$in": dice.sample(SCALARS, 3), "$exists": dice.random() < 0.5}
    return {
        name: dict(dice.sample(list(operands.items()), dice.choice([1, 1, 2])))
        if dice.random() < 0.8
        else any_value(dice)
        for name in dice.sample(["a", "b", "a.a", "a.b"], dice.choice([1, 1, 2]))
    }


def test_random_filters_agree_with_a_plain_model():
    dice, outcomes = random.Random(8), []
    objects = [any_object(dice) for _ in range(30)]
    for _ in range(500):
        test = filters.compiled(given := any_filter(dice))
        for value in objects:
            outcomes.append(test(value))
            assert outcomes[-1] == passes(value, given), (given, value)
    assert 0.1 < sum(outcomes) / len(outcomes) < 0.9
