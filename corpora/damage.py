"""Seeded damage to the bytes of a database, of the kinds that public bug reports show."""

import random

SECTOR = 512
KINDS = {}


class Wreck:
    """A copy of a healthy store's bytes, and the means to spoil it."""

    def __init__(self, truth, seed):
        self.truth, self.dice, self.data = truth, random.Random(seed), bytearray(truth.data)

    def write(self, at, data):
        self.data[at : at + len(data)] = data[: max(0, len(self.data) - at)]

    def write_page(self, page, data, at=0):
        self.write(self.truth.offset(page) + at, data)

    def zero(self, pages):
        for page in pages:
            self.write_page(page, bytes(self.truth.page_size))

    def original(self, page):
        return self.truth.data[self.truth.offset(page) : self.truth.offset(page + 1)]

    def share(self, pages, fraction):
        pages = list(pages)
        return self.dice.sample(pages, min(len(pages), 1 + int(len(pages) * fraction)))

    @property
    def main_tree(self):
        return self.truth.largest[0]


def damaged(truth, *kinds, seed=1):
    wreck = Wreck(truth, seed)
    for name in kinds:
        KINDS[name](wreck)
    return bytes(wreck.data)


def kind(function):
    KINDS[function.__name__.replace("_", "-")] = function
    return function


@kind
def header_overwritten(wreck):
    wreck.write(5, wreck.dice.randbytes(24))


@kind
def header_zeroed(wreck):
    wreck.write(0, bytes(100))


@kind
def header_lies_about_size(wreck):
    wreck.write(28, (wreck.truth.pages // 3).to_bytes(4))


@kind
def freelist_lost(wreck):
    wreck.write(32, (2**24).to_bytes(4))


@kind
def first_page_zeroed(wreck):
    wreck.zero([1])


@kind
def truncated(wreck):
    del wreck.data[int(len(wreck.data) * wreck.dice.uniform(0.5, 0.9)) :]


@kind
def tail_zeroed(wreck):
    wreck.zero(range(wreck.truth.pages * 9 // 10, wreck.truth.pages + 1))


@kind
def roots_zeroed(wreck):
    wreck.zero(tree.root for tree in wreck.truth.largest[:2])


@kind
def interiors_zeroed(wreck):
    wreck.zero(page for tree in wreck.truth.largest for page in wreck.share(tree.interiors, 0.5))


@kind
def scattered_pages(wreck):
    wreck.zero(wreck.share(range(14, wreck.truth.pages + 1), 0.02))


@kind
def noise(wreck):
    sectors = len(wreck.data) // SECTOR
    start = wreck.dice.randrange(sectors // 4, sectors * 3 // 4)
    wreck.write(start * SECTOR, wreck.dice.randbytes((3 + sectors // 40) * SECTOR))


@kind
def torn_heads(wreck):
    for page in wreck.share(wreck.main_tree.leaves, 0.05):
        wreck.write_page(page, bytes(SECTOR))


@kind
def torn_anywhere(wreck):
    for page in wreck.share(range(14, wreck.truth.pages + 1), 0.04):
        spoil = wreck.dice.choice((bytes, wreck.dice.randbytes))
        wreck.write_page(
            page, spoil(SECTOR), wreck.dice.randrange(0, wreck.truth.page_size, SECTOR)
        )


@kind
def cross_linked(wreck):
    for page in wreck.share(wreck.main_tree.interiors, 0.2):
        stranger = wreck.dice.choice(wreck.truth.largest[1 % len(wreck.truth.largest)].leaves)
        wreck.write_page(page, stranger.to_bytes(4), 8)


@kind
def pages_copied_astray(wreck):
    leaves = [page for tree in wreck.truth.largest[:2] for page in tree.leaves]
    for page in wreck.share(wreck.main_tree.leaves, 0.02):
        wreck.write_page(page, wreck.original(wreck.dice.choice(leaves)))


@kind
def pages_swapped(wreck):
    pages = wreck.share([page for tree in wreck.truth.largest[:2] for page in tree.leaves], 0.03)
    for one, other in zip(pages[::2], pages[1::2], strict=False):
        wreck.write_page(one, wreck.original(other))
        wreck.write_page(other, wreck.original(one))


@kind
def indexes_zeroed(wreck):
    for name, tree in wreck.truth.trees.items():
        if name not in wreck.truth.rows and not name.startswith("sqlite_s"):
            wreck.zero(wreck.share(tree.leaves, 0.3))
