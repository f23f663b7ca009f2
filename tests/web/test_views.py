"""What the pages work out, with no cluster."""

import asyncio

import pytest

from dagwright.remote.logs import Log
from dagwright.web import formats, log_views
from dagwright.web.graph import MOST_TASKS, picture_of


@pytest.mark.parametrize(
    ("summary", "words"),
    [
        (None, "When triggered"),
        ("every 1h30m", "Every 1h30m"),
        ("every 1h Asia/Tokyo", "Every 1h"),
        ("@daily Europe/Berlin", "Daily (Europe/Berlin)"),
        ("30 18 * * 1-5", "At 18:30, Monday through Friday (UTC)"),
        ("0 0 13 * 5", "At 00:00, on day 13 of the month; and at 00:00, only on Friday (UTC)"),
    ],
)
def test_a_schedule_in_words(summary, words):
    assert formats.schedule_in_words(summary) == words


def test_a_graph_runs_left_to_right_up_to_its_limit():
    a, b, c = picture_of({"a": [], "b": ["a"], 'c" -> x': ["a", "b", "b"]}).boxes
    assert a.x + a.width < b.x < b.x + b.width < c.x
    assert [box.y for box in picture_of({"a": [], "b": [], "c": []}).boxes] == [4, 60, 116]
    assert len(picture_of({"only": []}).boxes) == 1
    assert picture_of({str(n): [] for n in range(MOST_TASKS + 1)}) is None


def hundred_megabytes():
    async def pieces():
        for _ in range(100):
            yield (b"." * 99 + b"\n") * 10_000
        yield b"\x1b[31mthe End\x1b[0m\n"

    return Log(pieces())


def test_a_log_of_100_mb_reaches_the_browser_only_in_small_parts():
    async def streamed():
        return [text async for text in log_views.paced(hundred_megabytes())]

    tail = asyncio.run(log_views.tail(hundred_megabytes()))
    assert (tail.is_cut, tail.text.count("\n"), tail.text[-8:]) == (True, log_views.LINES, "the End\n")
    assert asyncio.run(log_views.search(hundred_megabytes(), "end")) == ([(1_000_001, "the ", "End", "")], False)
    assert asyncio.run(log_views.search(hundred_megabytes(), ".")).has_more
    near = asyncio.run(log_views.around(hundred_megabytes(), 999_990))
    assert ([number for number, _ in near], near[-1][1]) == ([*range(999_940, 1_000_002)], "the End")
    parts = asyncio.run(streamed())
    assert max(map(len, parts)) < 400_000
    assert "characters left out" in parts[0]
    assert parts[-1].endswith("the End\n")


def test_colours_hide_no_match_and_each_state_of_a_progress_bar_has_a_line():
    def log():
        async def pieces():
            for each in (b"the \x1b[31mdisk\x1b[0m is full\r", b"\n10%\r20", b"%\rdone\n"):
                yield each

        return Log(pieces())

    assert asyncio.run(log_views.search(log(), "disk is")).matches == [(1, "the ", "disk is", " full")]
    assert asyncio.run(log_views.search(log(), "20%")).matches == [(2, "", "20%", "")]
    assert asyncio.run(log_views.tail(log())).text == "the disk is full\n10%\n20%\ndone\n"
    assert asyncio.run(log_views.around(log(), 2)) == [(1, "the disk is full"), (2, "10%"), (2, "20%"), (2, "done")]
