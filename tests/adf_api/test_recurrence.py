"""ADF's recurrences, against examples and against a clock that is watched tick by tick."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from headrace.adf.options import Options
from headrace.adf.recurrence import schedule_rule, window_size
from headrace.core.errors import Fail
from headrace.triggers.rules import slots_between

ZONES = {
    "UTC": "UTC",
    "W. Europe Standard Time": "Europe/Berlin",
    "Pacific Standard Time": "America/Los_Angeles",
    "Lord Howe Standard Time": "Australia/Lord_Howe",  # Its clocks change by half an hour,
    "Pacific SA Standard Time": "America/Santiago",  # and these at midnight.
    "Nepal Standard Time": "Asia/Katmandu",
}
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
TICK, DAY = timedelta(minutes=15), timedelta(days=1)
FOR_EVER = datetime(8000, 1, 1, tzinfo=UTC)


def rule(frequency, start, interval=1, zone="UTC", **schedule):
    written = {"frequency": frequency, "interval": interval, "startTime": start, "timeZone": zone}
    return schedule_rule(Options(written | {"schedule": schedule}, "recurrence"))


def first(count, made, after="2000-01-01"):
    slots = slots_between(made, datetime.fromisoformat(after).replace(tzinfo=UTC), FOR_EVER)
    return [f"{slot:%Y-%m-%d %H:%M}" for slot in islice(slots, count)]


def days_between(start, end):
    return [start + count * DAY for count in range(1, (end - start).days + 1)]


def is_due_day(day, frequency, interval, start, schedule):
    begins_period = {"Day": lambda _: True, "Week": lambda d: d.weekday() == 6, "Month": lambda d: d.day == 1}
    if sum(map(begins_period[frequency], days_between(start, day))) % interval:
        return False
    if frequency == "Week":
        return DAYS[day.weekday()] in (schedule.get("weekDays") or [DAYS[start.weekday()]])
    if frequency == "Day":
        return True
    month = [each for each in days_between(day - 32 * DAY, day + 32 * DAY) if each.month == day.month]
    alike = [each for each in month if each.weekday() == day.weekday()]

    def is_at(days, place):
        return place in (days.index(day) + 1, days.index(day) - len(days))

    numbers, named = schedule.get("monthDays"), schedule.get("monthlyOccurrences")
    if not numbers and not named:
        return day.day == start.day
    return (not numbers or any(is_at(month, number) for number in numbers)) and (
        not named
        or any(
            each["day"] == DAYS[day.weekday()]
            and ("occurrence" not in each or is_at(alike, each["occurrence"]))
            for each in named
        )
    )


def watched(frequency, interval, start, zone, schedule, until):
    """The ticks at which the clock first reaches or passes a time that is due."""
    minutes = schedule.get("minutes") or [start.minute]
    hours = schedule.get("hours") or (range(24) if schedule.get("minutes") else [start.hour])
    days = days_between(start.date() - DAY, until.date() + DAY)
    due_days = {day for day in days if is_due_day(day, frequency, interval, start.date(), schedule)}
    now, reached = start.replace(tzinfo=UTC) - DAY, start - TICK
    while (now := now + TICK) <= until:
        is_due = False
        while reached < now.astimezone(zone).replace(tzinfo=None):
            reached += TICK
            is_due |= reached.date() in due_days and reached.hour in hours and reached.minute in minutes
        if is_due:
            yield now


def some(values):
    return st.lists(st.sampled_from(values), max_size=3)


TIMES = {"hours": some([0, 1, 2, 3, 12, 23]), "minutes": some([0, 15, 30, 45])}
OCCURRENCE = st.fixed_dictionaries(
    {"day": st.sampled_from(DAYS)}, optional={"occurrence": st.sampled_from([1, 2, 5, -1, -3, -5])}
)
SCHEDULES = {
    "Day": TIMES,
    "Week": TIMES | {"weekDays": some(DAYS)},
    "Month": TIMES
    | {"monthDays": some([1, 8, 29, 31, -1, -30]), "monthlyOccurrences": st.lists(OCCURRENCE, max_size=2)},
}
RULES = st.one_of(
    st.tuples(st.just(name), st.fixed_dictionaries({}, optional=parts)) for name, parts in SCHEDULES.items()
)
# Shortly before the clocks change, in spring and in autumn.
START_DAYS = st.dates(date(2024, 1, 28), date(2024, 3, 31)) | st.dates(date(2024, 8, 28), date(2024, 10, 27))


@settings(max_examples=40)
@given(
    RULES,
    st.integers(1, 3),
    START_DAYS,
    st.integers(0, 95),
    st.sampled_from(list(ZONES)),
    st.integers(0, 9000),
)
@example(("Day", {}), 1, date(2024, 3, 31), 10, "W. Europe Standard Time", 0)
@example(("Day", {"minutes": [30]}), 1, date(2024, 10, 26), 0, "W. Europe Standard Time", 100)
def test_a_rule_fires_when_a_watched_clock_says_so(chosen, interval, day, ticks, zone, probe):
    (frequency, schedule), start = chosen, datetime(day.year, day.month, day.day) + ticks * TICK
    before, until = start.replace(tzinfo=UTC) - 2 * DAY, start.replace(tzinfo=UTC) + 95 * DAY
    made = rule(frequency, start.isoformat(), interval, zone, **schedule)
    expected = list(watched(frequency, interval, start, ZoneInfo(ZONES[zone]), schedule, until))
    assert list(slots_between(made, before, until)) == expected
    moment = before + probe * TICK + timedelta(seconds=probe % 7)
    assert next(slots_between(made, moment, until), None) == next(
        (at for at in expected if at > moment), None
    )


@settings(max_examples=30)
@given(
    st.booleans(),
    st.integers(1, 30),
    st.integers(0, 95),
    st.sampled_from(list(ZONES)),
    st.fixed_dictionaries(TIMES),
)
def test_hours_and_minutes_keep_their_spacing_when_the_clocks_change(by_hour, count, ticks, zone, schedule):
    start, clock = datetime(2024, 3, 29, tzinfo=UTC) + ticks * TICK, ZoneInfo(ZONES[zone])
    frequency, interval = ("Hour", count) if by_hour else ("Minute", 15 * count)
    made = rule(frequency, start.isoformat(), interval, zone, **schedule)
    minutes = schedule["minutes"] or ([start.astimezone(clock).minute] if by_hour else range(60))
    expected, periods = [], 0
    for now in (start + number * TICK for number in range(500)):
        local = now.astimezone(clock)
        periods += now > start and (local.minute == 0 or not by_hour)
        if (
            periods % count == 0
            and local.minute in minutes
            and local.hour in (schedule["hours"] or range(24))
        ):
            expected.append(now)
    assert list(slots_between(made, start - DAY, now)) == expected


@pytest.mark.parametrize(
    ("made", "after", "expected"),
    [
        (
            rule("Day", "2017-04-01T14:00:00Z", 2),
            "2017-04-08 13:00",
            ["2017-04-09 14:00", "2017-04-11 14:00"],
        ),
        (rule("day", "2024-01-01T09:30-08:00", "1", hours="05"), "2000-01-01", ["2024-01-02 05:30"]),
        (rule("Week", "2024-01-03T08:00", 2, weekDays="MONDAY"), "2000-01-01", ["2024-01-15 08:00"]),
        (rule("Month", "2024-01-31T06:00"), "2024-02-01", ["2024-03-31 06:00", "2024-05-31 06:00"]),
        (rule("Month", "2024-02-01", 12, monthDays=[29]), "2024-03-01", ["2028-02-29 00:00"]),
        (rule("Minute", "1999-01-01T00:01", 7), "2024-01-01", ["2024-01-01 00:07", "2024-01-01 00:14"]),
        (
            rule("Hour", "2024-01-01T00:20", 6, "Nepal Standard Time", minutes=[10, 30]),
            "2000-01-01",
            ["2023-12-31 18:45", "2024-01-01 00:25"],
        ),
        (
            rule("Hour", "2024-03-30T12:00", 24, "W. Europe Standard Time"),
            "2000-01-01",
            ["2024-03-30 11:00", "2024-03-31 11:00"],
        ),
        (
            rule("Day", "2024-03-30T12:00", 1, "w. europe standard time"),
            "2000-01-01",
            ["2024-03-30 11:00", "2024-03-31 10:00"],
        ),
    ],
    ids=str,
)
def test_examples(made, after, expected):
    assert first(len(expected), made, after) == expected


def test_a_day_that_never_comes_ends_the_rule():
    assert first(1, rule("Month", "2024-02-01", 12, monthDays=[30])) == []


def test_monthly_windows_keep_the_day_of_their_start():
    months = window_size(Options({"frequency": "Month", "interval": 1, "startTime": "2024-01-31T06:00:00Z"}))
    assert first(3, months, "2024-01-31 06:00") == [
        "2024-02-29 06:00",
        "2024-03-31 06:00",
        "2024-04-30 06:00",
    ]


def test_a_rule_describes_itself():
    made = rule(
        "Week", "2024-01-01", 2, "GMT Standard Time", hours=[6.0, 18], minutes=[5], weekDays=["friday"]
    )
    assert str(made) == "every 2 weeks on Friday at 06:05, 18:05 (Europe/London) from 2024-01-01"


@pytest.mark.parametrize(
    ("arguments", "schedule", "words"),
    [
        (("Year", "2024-01-01"), {}, "'Year' of 'recurrence.frequency'"),
        (("Day", "05.03.2024"), {}, "must begin with the year"),
        (("Day", ""), {}, "'recurrence.startTime' is missing"),
        (("Day", "2024-01-01", 0), {}, "'recurrence.interval' must be"),
        (("Day", "2024-01-01", 1, "W Europe"), {}, "no time zone 'W Europe'"),
        (("Day", "2024-01-01"), {"hours": [24]}, "hours' takes whole numbers from 0 to 23"),
        (("Day", "2024-01-01"), {"weekDays": ["Monday"]}, "weekDays' with the frequency Day"),
        (("Day", "2024-01-01"), {"hour": [5]}, "schedule.hour'"),
        (("Week", "2024-01-01"), {"weekDays": ["Mon"]}, "'Mon'"),
        (("Month", "2024-01-01"), {"monthDays": [0]}, "and not 0"),
    ],
)
def test_what_is_wrong_is_named(arguments, schedule, words):
    with pytest.raises(Fail, match=words):
        rule(*arguments, **schedule)
