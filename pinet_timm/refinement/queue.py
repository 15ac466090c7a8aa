"""Which highlight each of a rater's tabs shows, and what their answers do to the ratings file."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.check import Check
from pinet_timm.refinement.judging import Judge, can_teach
from pinet_timm.refinement.ratings import Question, Rating, RatingsFile
from pinet_timm.refinement.selection import informative_pairs


class RatingQueue:
    """The highlights that one rater is still to see. The file is the only record of what is done."""

    def __init__(self, file: RatingsFile, scanner: Scanner, rater: str, count: int, seed: int) -> None:
        self.file, self.scanner, self.rater, self.count, self.seed = file, scanner, rater, count, seed
        self._pairs = informative_pairs(scanner, file.photos, seed)
        self._drawn: list[Question] = []
        self._on_screen: dict[str, Question] = {}
        self._checked: tuple[set[Rating], Check] = (set(), Check(0))

    def answers(self) -> dict[Question, int]:
        """This rater's rating of each highlight."""
        mine = (one for one in self.file.read() if one.rater.casefold() == self.rater.casefold())
        return {(one.photo, one.prototype): one.rating for one in mine}

    def rate(self, question: Question, rating: int) -> None:
        """An answer that comes twice, because the first reply was lost, is saved once."""
        if self.answers().get(question) != rating:
            self.file.add([Rating(*question, rating, self.rater)])

    def skip(self, question: Question) -> None:
        if question not in self.file.skipped(self.rater):
            self.file.skip(question, self.rater)

    def next_for(self, tab: str, wanted: Question | None = None) -> Question | None:
        """What `tab` is to show: `wanted`, or else what it shows now until that is answered. None when all is done.

        Tabs get different highlights while there are enough, so that no rating replaces another.
        """
        answered = self.answers()
        closed, shown = answered.keys() | self.file.skipped(self.rater), self._on_screen.pop(tab, None)
        if wanted is None and len(answered) < self.count:
            elsewhere = list(self._on_screen.values())
            free = (one for one in self._in_order() if one not in elsewhere)
            wanted = next((one for one in chain([shown], free, elsewhere) if one and one not in closed), None)
        if wanted:
            self._on_screen[tab] = wanted
        return wanted

    def _in_order(self) -> Iterator[Question]:
        yield from self._drawn
        for pair in self._pairs:
            self._drawn.append((pair.photo, pair.prototype))
            yield self._drawn[-1]

    def check(self) -> Check:
        """What `refine` would make of the whole file, with every rater's rows."""
        ratings = self.file.read()
        if set(ratings) != self._checked[0]:
            check = self._judge.learn(self.scanner, ratings) if can_teach(ratings) else Check(len(ratings))
            self._checked = set(ratings), check
        return self._checked[1]

    @cached_property
    def _judge(self) -> Judge:
        return Judge.beside(self.scanner, self.file.photos, self.seed)
