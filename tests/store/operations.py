"""Random batches of operations, on few enough names that they keep meeting."""

from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp

from tests.support.items import text_noise

# Some are the start of another, and some hold what keys, SQL or regular expressions give a meaning.
LABELS = ["a", "ab", "a#", "a:b", "%", "é"]
KEYS = ["k", "k#00", ""]
WORDS = ["tea", "chess", "golf", "rain", "green", "black", "old", "Rome"]


class Operations:
    """`plain` leaves out the filters that the Postgres store answers otherwise, or refuses."""

    def __init__(self, dice, *, plain=False, lifetimes=(None,)):
        self.dice, self.plain, self.lifetimes = dice, plain, lifetimes
        self.namespaces = [(dice.choice(LABELS),)]
        while len(self.namespaces) < 8:  # each a sibling or a child of an earlier one
            stem = dice.choice(self.namespaces)
            self.namespaces.append(
                (*stem[: len(stem) - dice.choice([0, 0, 1])], dice.choice(LABELS))
            )
        self.places = sorted({(namespace, key) for namespace in self.namespaces for key in KEYS})

    def batch(self):
        kinds = [self.put, self.delete, self.get, self.search, self.listing]
        count = self.dice.choice([1, 1, 1, 2, 3, 8])
        return [kind() for kind in self.dice.choices(kinds, [9, 2, 6, 3, 1], k=count)]

    def place(self):
        return self.dice.choice(self.places)

    def prefix(self):
        return self.dice.choice(self.namespaces)[: self.dice.choice([0, 1, 2, 2, 3, 3, 9, 9])]

    def text(self):
        return " ".join(self.dice.sample(WORDS, self.dice.randint(1, 3)))

    def number(self):
        return self.dice.choice(range(5) if self.plain else [-1, 2, 2.5, 10, 10**20, "2", None])

    def put(self):
        dice = self.dice
        fields = {"text": self.text(), "note": self.text(), "n": self.number()}
        fields |= {"word": dice.choice(WORDS), "in": {"n": self.number()}}
        value = {name: field for name, field in fields.items() if dice.random() < 0.8}
        if dice.random() < 0.1:
            value["file"] = text_noise(2000, dice.random())
        index = dice.choice([None, None, None, False, ["note", "text"]])
        return PutOp(*self.place(), value, index, dice.choice(self.lifetimes))

    def delete(self):
        return PutOp(*self.place(), None)

    def get(self):
        return GetOp(*self.place(), refresh_ttl=self.dice.random() < 0.7)

    def search(self):
        dice, query = self.dice, self.dice.choice([None, self.text()])
        operator = dice.choice(
            ["$eq", "$gte" if self.plain else "$ne", "$gt", "$gte", "$lt", "$lte"]
        )
        filters = [None, None, {"n": self.number()}, {"n": {operator: dice.randrange(5)}}]
        filters += [
            {"word": {operator: dice.choice(WORDS)}, "n": {"$gt" if self.plain else "$ne": 1}}
        ]
        filters += [{"in": {"$eq": {"n": self.number()}}}]
        filters += [] if self.plain else [{"in": {"n": {operator: 2}}}]
        return SearchOp(
            self.prefix(), dice.choice(filters), *self.page(), query, dice.random() < 0.7
        )

    def listing(self):
        dice, namespace = self.dice, self.dice.choice(self.namespaces)
        starred = tuple(dice.choice([label, label, "*"]) for label in namespace)
        paths = {"prefix": starred[: dice.randint(1, 3)], "suffix": starred[-dice.randint(1, 2) :]}
        conditions = tuple(MatchCondition(*one) for one in paths.items() if dice.random() < 0.5)
        return ListNamespacesOp(conditions, dice.choice([None, None, 1, 2, 3]), *self.page())

    def page(self):
        return self.dice.choice([1, 2, 3, 100]), self.dice.choice([0, 0, 0, 1, 4])
