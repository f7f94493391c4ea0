"""Read a date and time without ever dropping or guessing its zone."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import islice, permutations
from zoneinfo import ZoneInfo

from ads.cli.files.records import quoted
from ads.client.values import is_xsd_offset

OFFSET = re.compile(r"([+-])([01]\d|2[0-3])(?::?([0-5]\d))?(?::?([0-5]\d))?", re.ASCII)
ZONE = re.compile(rf"{OFFSET.pattern}|[A-Za-z]+(?:/[A-Za-z_-]*[A-Za-z])*", re.ASCII)
ISO = re.compile(
    r"(?P<date>\d{4,9}[-/]\d\d[-/]\d\d)"
    r"(?:[T ](?P<hours>\d\d?):(?P<minutes>\d\d)(?P<seconds>:\d\d)?(?P<fraction>(?<=:\d\d:\d\d)\.\d+)?"
    rf"(?: ?(?!BC)(?P<zone>{ZONE.pattern}))?)?(?P<era> BC)?",
    re.ASCII,
)
UNIVERSAL = ("Z", "UTC", "GMT")

# A zone that is spelt out in a format counts as %Z, since strptime would match it and then drop it.
FORMAT_TOKEN = re.compile(r"%:z|%.|Z\b|[A-Z]{3,5}\b|[+-]\d\d(?::?\d\d)?")
ZONE_DIRECTIVES = ("%z", "%Z", "%:z")
MAX_ZONE_CANDIDATES = 12


@lru_cache(1000)
def zone_named(name: str) -> tzinfo:
    """Parse an offset or an IANA zone name, or raise ValueError."""
    if name.upper() in UNIVERSAL:
        return UTC
    if match := OFFSET.fullmatch(name):
        hours, minutes, seconds = map(int, match.groups("0")[1:])
        return timezone(int(f"{match[1]}1") * timedelta(hours=hours, minutes=minutes, seconds=seconds))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{quoted(name)} is not a time zone, such as Europe/Berlin, UTC or -05:00") from None


class DateFormat:
    """This wraps a strptime format and reads the zones itself, since strptime drops %Z and knows few forms of %z."""

    def __init__(self, text: str) -> None:
        """Raise ValueError for a format with which strptime would make up a part of the time."""
        self.text = text
        self._zones = sum(map(_is_zone, tokens := FORMAT_TOKEN.findall(text)))
        letters = {token[1] for token in tokens if token.startswith("%")}
        if not letters & set("YyGcx"):
            raise ValueError("it has no year, such as %Y")
        if ("I" in letters) != ("p" in letters):
            raise ValueError("a 12-hour clock needs both %I and %p, and a 24-hour clock %H alone")
        if self._zones > 2:
            raise ValueError("it names more than two zones")

    def read(self, text: str) -> tuple[datetime, str]:
        """Return the wall-clock time, and the zone as the text names it."""
        candidates = [match[0] for match in islice(ZONE.finditer(text), MAX_ZONE_CANDIDATES)] if self._zones else []
        for zones in permutations(reversed(candidates), self._zones):
            try:
                clock = datetime.strptime(text, self._with_zones(list(zones)))
            except (ValueError, re.error):
                continue
            return clock, next(filter(OFFSET.fullmatch, zones), "".join(zones[:1]))
        raise ValueError(f"{quoted(text)} does not fit --date-format '{self.text}'")

    def _with_zones(self, zones: list[str]) -> str:
        if not zones:
            return self.text
        return FORMAT_TOKEN.sub(lambda token: zones.pop() if _is_zone(token[0]) else token[0], self.text)


def _is_zone(token: str) -> bool:
    return token in ZONE_DIRECTIVES or not token.startswith("%")


def read_datetime(text: str, date_format: DateFormat | None, default_zone: tzinfo | None) -> str:
    """Return the text in the XSD's spelling, or unchanged if it is no date. A time with no zone gets the default."""
    if date_format:
        clock, zone = date_format.read(text)
        seconds, point, fraction = clock.isoformat().partition(".")
        return _with_zone(text, seconds, point + fraction, zone, default_zone)
    if not (match := ISO.fullmatch(text)):
        return text
    found = match.groupdict("")
    date = "-" * bool(found["era"]) + found["date"].replace("/", "-")
    seconds = f"{date}T{found['hours']:0>2}:{found['minutes']:0>2}{found['seconds'] or ':00'}"
    return _with_zone(text, seconds, found["fraction"], found["zone"], default_zone)


def _with_zone(text: str, clock: str, fraction: str, zone: str, default_zone: tzinfo | None) -> str:
    if zone.upper() in UNIVERSAL:
        return f"{clock}{fraction}Z"
    if zone.upper() in ("AM", "PM"):
        raise ValueError(f"{quoted(text)} has a 12-hour clock; give --date-format, with %I and %p")
    if not zone and not default_zone:
        return clock + fraction
    if OFFSET.fullmatch(zone):
        offset = zone_named(zone).utcoffset(None)
    elif "/" in zone:
        offset = _offset_in(zone_named(zone), text, clock, "")
    elif default_zone:
        offset = _offset_in(default_zone, text, clock, zone)
    else:
        advice = "say whose it is, such as --timezone America/New_York"
        raise ValueError(f"{quoted(text)} names its zone as {zone}, and such names are not unique; {advice}")
    assert offset is not None
    if not is_xsd_offset(offset):
        # The XSD cannot spell such an offset, which PostgreSQL gives to times from before standard time.
        return f"{_in_range(text, clock, offset).isoformat()}{fraction}Z"
    minutes = abs(offset).seconds // 60
    return f"{clock}{fraction}{'-' if offset < timedelta() else '+'}{minutes // 60:02}:{minutes % 60:02}"


def _offset_in(zone: tzinfo, text: str, clock: str, abbreviation: str) -> timedelta | None:
    time = _in_range(text, clock, timedelta())
    readings = [time.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
    first, second = (each.utcoffset() or timedelta() for each in readings)
    if first < second:
        raise ValueError(f"{quoted(text)} does not exist in {zone}, whose clocks skipped it; correct the time")
    if abbreviation:
        names = " or ".join(dict.fromkeys(str(each.tzname()) for each in readings))
        if not (readings := [each for each in readings if each.tzname() == abbreviation.upper()]):
            advice = "give the --timezone that it belongs to, or write the offset"
            raise ValueError(f"{quoted(text)} says {abbreviation}, but {zone} was on {names} then; {advice}")
    if readings[0].utcoffset() != readings[-1].utcoffset():
        advice = f"write it with its offset, {readings[0]:%z} or {readings[1]:%z}"
        raise ValueError(f"{quoted(text)} happened twice in {zone}, whose clocks went back; {advice}")
    return readings[0].utcoffset()


def _in_range(text: str, clock: str, offset: timedelta) -> datetime:
    try:
        return datetime.fromisoformat(clock) - offset
    except (ValueError, OverflowError):
        raise ValueError(f"{quoted(text)} is no time in the years 1 to 9999; correct it, or write it in UTC") from None
