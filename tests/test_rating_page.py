"""The rating page, in a real browser and against a real `pinet rate`."""

import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest
from browsing import PHONE, assert_accessible
from helpers import PINET
from playwright.sync_api import expect
from test_ratings import PHOTO, rows_of, write_rows

import pinet_timm


@contextmanager
def serving(*args):
    """The address of a real `pinet rate`, which ends by `kill -9`."""
    with subprocess.Popen([*PINET, "rate", *map(str, args)], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


class Tab:
    def __init__(self, browser, address, **options):
        self.page, self.errors = browser.new_page(**options), []
        self.page.on("pageerror", self.errors.append)
        self.page.goto(address)
        self.settle()

    def settle(self):
        self.page.wait_for_selector(".desk[aria-busy=false]")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()
        assert not self.errors

    @property
    def picture(self):
        return self.page.locator("section .line").first.inner_text(), self.page.locator("img").get_attribute("src")

    def says(self, words, role="status"):
        expect(self.page.get_by_role(role)).to_contain_text(words)


def ratings_in(file):
    return "".join(row["rating"] for row in rows_of(file) if row["rater"] != "simulated")


def test_undo_takes_back_the_last_action_through_restarts_and_sorting(run, creatures, browser, tmp_path):
    file = tmp_path / "ratings.csv"
    command = (run, creatures, "--ratings", file, "--count", 5, "--rater", "=a")
    with serving(*command) as address:
        tab = Tab(browser, address, viewport=PHONE)
        expect(tab.page.locator("header")).to_contain_text("Rating as =a")
        expect(tab.page.locator("#enough")).to_contain_text("Rate about 40 more")
        expect(tab.page.locator("canvas")).to_be_visible()
        assert_accessible(tab.page)
        tab.press("u", "5", "4")
        skipped = tab.picture
        tab.press("s")
        assert tab.picture != skipped
        tab.press("u")
        assert (tab.picture, ratings_in(file)) == (skipped, "54")
        tab.press("s")
        rated = tab.picture
        tab.press("1")
    tab.press("3")
    tab.says("not saved", "alert")

    # A spreadsheet sorts the rows, and another rater's comes last.
    rows = sorted(rows_of(file), key=lambda row: row["rating"])
    rows.append(rows[0] | {"rater": "b", "rating": "2", "order": "9"})
    write_rows(file, rows)
    with serving(*command) as again:
        assert again == address
        tab.press("u")
        assert (tab.picture, rows_of(file)) == (rated, rows[1:])
        tab.press("u")
        assert (tab.picture, rows_of(file)) == (skipped, rows[1:])
        tab.press("3", "3", "1")
        tab.says("5 of 5 rated")
        expect(tab.page.locator("h2").first).to_have_text("All done")
    tab.page.close()
    mine = [row for row in rows_of(file) if row["rater"] == "'=a"]
    assert ratings_in(file) == "452331"
    assert len({(row["image"], row["prototype"]) for row in mine}) == 5


@pytest.fixture(scope="module")
def server(run, creatures, tmp_path_factory):
    file = tmp_path_factory.mktemp("rated") / "ratings.csv"
    pinet_timm.simulate_ratings(run, creatures, file, 100)
    with serving(run, creatures, "--ratings", file) as address:
        yield address, file


@pytest.fixture
def tab(server, browser):
    opened = Tab(browser, server[0])
    yield opened
    opened.page.close()


def test_two_tabs_keep_every_rating(server, tab, browser):
    other, before = Tab(browser, server[0]), ratings_in(server[1])
    assert tab.picture != other.picture
    for one, key in ((tab, "1"), (other, "2"), (other, "3"), (tab, "4")):
        one.press(key)
    other.page.close()
    assert ratings_in(server[1]) == before + "1234"
    tab.says(f"{len(before) + 4} of 200")


def test_a_double_click_or_a_held_key_rates_one_picture(server, tab):
    page, before = tab.page, ratings_in(server[1])
    page.locator(".choice").first.click()
    tab.settle()
    page.mouse.down(click_count=2)  # the slowest of double clicks, whose second half comes after the next picture
    page.mouse.up(click_count=2)
    for key in ("4", "Enter"):  # Enter presses the button for 5, which has the focus
        for _ in range(3):
            page.keyboard.down(key)
            tab.settle()
        page.keyboard.up(key)
    page.evaluate(  # a key that bounces just as the next picture comes
        """new MutationObserver((_, watcher) => {
            watcher.disconnect();
            setTimeout(() => dispatchEvent(new KeyboardEvent("keydown", { key: "1" })));
        }).observe(document.querySelector("section"), { childList: true })"""
    )
    tab.press("2")
    assert ratings_in(server[1]) == before + "5452"


def test_a_rating_whose_reply_is_lost_is_not_called_unsaved_and_counts_once(server, tab):
    before = ratings_in(server[1])
    tab.page.route("**/act", lambda route: (route.fetch(), route.abort()), times=1)
    tab.press("2")
    tab.says("may or may not be saved", "alert")
    assert ratings_in(server[1]) == before + "2"
    tab.press("2")
    assert ratings_in(server[1]) == before + "2"
    tab.says(f"{len(before) + 1} of 200")


def test_the_page_says_when_the_ratings_are_enough(tab):
    expect(tab.page.locator("#enough")).to_contain_text("Enough to refine", timeout=60_000)


def test_only_the_page_itself_is_served(server):
    for path, body, headers, status in (
        ("act", b'{"action": "undo"}', {"Content-Type": "application/json"}, 403),
        ("session", None, {"Host": "elsewhere.invalid"}, 400),
        (PHOTO.replace(" ", "%20"), None, {}, 404),
    ):
        with pytest.raises(urllib.error.HTTPError, match=str(status)):
            urllib.request.urlopen(urllib.request.Request(server[0] + path, body, headers))
