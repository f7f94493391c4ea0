from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ads.cli.files.datetimes import DateFormat
from tests.cli.reading import read

NEW_YORK, NAMED = "America/New_York", "%Y-%m-%d %H:%M %Z"


def stored(text, date_format=None, zone=None):
    found = read(f'key,at\nk,"{text}"', date_format=date_format, timezone=zone)
    return found if isinstance(found, str) else found[0].cells["at"]


@pytest.mark.parametrize(
    ("text", "date_format", "zone", "expected"),
    [
        ("2027-01-31 09:00:00.5+00", None, None, "2027-01-31T09:00:00.5+00:00"),
        ("2027-01-31 09:00:00.123456789-0330", None, NEW_YORK, "2027-01-31T09:00:00.123456789-03:30"),
        ("1880-01-01 00:19:32+00:19:32", None, None, "1880-01-01T00:00:00Z"),
        ("0044-03-15 12:00:00+00 BC", None, None, "-0044-03-15T12:00:00+00:00"),
        ("0044-03-15 12:00:00 BC", None, None, "-0044-03-15T12:00:00"),
        ("12000-01-01", None, None, "12000-01-01T00:00:00"),
        ("2027-01-31 09:00 UTC", None, NEW_YORK, "2027-01-31T09:00:00Z"),
        ("2027-07-31 09:00 Europe/Berlin", None, None, "2027-07-31T09:00:00+02:00"),
        ("2027-01-31T09:00:00", None, NEW_YORK, "2027-01-31T09:00:00-05:00"),
        ("2027-01-31", None, "+05:30", "2027-01-31T00:00:00+05:30"),
        ("2027-01-31 09:00 EST", NAMED, NEW_YORK, "2027-01-31T09:00:00-05:00"),
        ("2027-01-31 09:00 GMT", NAMED, None, "2027-01-31T09:00:00Z"),
        ("2027-01-31 09:00 -03", NAMED, None, "2027-01-31T09:00:00-03:00"),
        ("2027-11-07 01:30 EDT", NAMED, NEW_YORK, "2027-11-07T01:30:00-04:00"),
        ("2027-11-07 01:30 EST", None, NEW_YORK, "2027-11-07T01:30:00-05:00"),
        ("31-01-2027 09:00+01", "%d-%m-%Y %H:%M%z", NEW_YORK, "2027-01-31T09:00:00+01:00"),
        ("31.1.2027 9:00 +0100 (CET)", "%d.%m.%Y %H:%M %z (%Z)", None, "2027-01-31T09:00:00+01:00"),
        ("31.1.2027 9:00 GMT+0100", "%d.%m.%Y %H:%M GMT%z", None, "2027-01-31T09:00:00+01:00"),
        ("Sun Jan 31 09:00:00 EST 2027", "%a %b %d %H:%M:%S %Z %Y", NEW_YORK, "2027-01-31T09:00:00-05:00"),
        ("20270131T0900Z", "%Y%m%dT%H%MZ", NEW_YORK, "2027-01-31T09:00:00Z"),
        ("1/31/27 9:00 PM", "%m/%d/%y %I:%M %p", NEW_YORK, "2027-01-31T21:00:00-05:00"),
    ],
)
def test_the_instant_is_kept(text, date_format, zone, expected):
    assert stored(text, date_format, zone) == expected


@pytest.mark.parametrize(
    ("text", "date_format", "zone", "advice"),
    [
        ("2027-01-31 09:00 EST", NAMED, None, "--timezone"),
        ("2027-01-31 09:00 EST", None, None, "--timezone"),
        ("2027-01-31 09:00 EST", "%Y-%m-%d %H:%M EST", None, "--timezone"),
        ("2027-07-31 09:00 EST", NAMED, NEW_YORK, "was on EDT"),
        ("2027-01-31 09:00 PST", NAMED, NEW_YORK, "was on EST"),
        ("2027-03-14 02:30", None, NEW_YORK, "skipped"),
        ("2027-11-07 01:30", None, NEW_YORK, "-0400 or -0500"),
        ("2027-10-31 01:30 Europe/Dublin", None, None, "twice"),
        ("2027-01-31 09:00 GMT+2", None, None, "--date-format"),
        ("2027-01-31 09:00 PM", None, NEW_YORK, "%p"),
        ("2027-01-31 09:00 Mars/Tharsis", None, None, "not a time zone"),
        ("2027-01-31 09:00", NAMED, None, "does not fit"),
        ("2027-02-30 09:00", None, NEW_YORK, "correct it"),
    ],
)
def test_a_zone_is_never_guessed(text, date_format, zone, advice):
    problem = stored(text, date_format, zone)
    assert problem.startswith("line 2, column at: ") and advice in problem


@pytest.mark.parametrize("date_format", ["%d/%m", "%Y-%m-%d %I:%M", "%Y-%m-%d %H:%M %p"])
def test_a_format_that_would_make_up_a_part_is_refused(date_format):
    with pytest.raises(ValueError, match="%"):
        DateFormat(date_format)


@given(
    st.datetimes(datetime(1850, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)),
    st.sampled_from([NEW_YORK, "Europe/Dublin", "Australia/Lord_Howe", "Asia/Kathmandu", "Pacific/Kiritimati"]),
    st.sampled_from(["%z", " %Z"]),
)
def test_any_instant_comes_back_from_any_zone(instant, zone, directive):
    date_format = "%d/%m/%Y %H:%M:%S.%f" + directive
    text = instant.astimezone(ZoneInfo(zone)).strftime(date_format)
    assert datetime.fromisoformat(stored(text, date_format, zone)) == instant


def test_an_expiry_is_read_like_any_datetime():
    expected = datetime(2030, 1, 1, 5, tzinfo=UTC)
    assert read("key,$expires\nk,2030-01-01 05:00:00+00")[0].expires == expected
    assert read("key,$expires\nk,1/1/2030", date_format="%d/%m/%Y", timezone=NEW_YORK)[0].expires == expected
