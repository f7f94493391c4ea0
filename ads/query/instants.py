"""Converts XSD datetimes to seconds, so that different time zones compare. A datetime without a zone is in UTC."""

import re
from datetime import datetime, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, ROUND_FLOOR, Context, Decimal

PARTS = re.compile(r"(-?\d+)-(\d+)-(\d+)T(\d+):(\d+):(\d+)(\.\d+)?(?:Z|([+-])(\d+):(\d+))?")
EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)

# The calendar repeats every 400 years, which brings any year into the datetime module's range.
START = datetime(2000, 1, 1)
CYCLE_YEARS = 400
CYCLE_SECONDS = 146_097 * 86_400


def to_seconds(text: str) -> int | Decimal:
    year, month, day, hour, minute, second, fraction, sign, zone_hours, zone_minutes = PARTS.findall(text)[0]
    cycles, years = divmod(int(year) - START.year, CYCLE_YEARS)
    days = (datetime(START.year + years, int(month), int(day)) - START).days
    seconds = cycles * CYCLE_SECONDS + days * 86_400 + int(hour) * 3600 + int(minute) * 60 + int(second)
    if sign:
        seconds -= int(sign + zone_hours) * 3600 + int(sign + zone_minutes) * 60
    return EXACT.add(seconds, Decimal(fraction)) if fraction else seconds


def to_text(seconds: int | Decimal) -> str:
    whole = Decimal(seconds).to_integral_value(ROUND_FLOOR)
    cycles, rest = divmod(int(whole), CYCLE_SECONDS)
    moment = START + timedelta(seconds=rest)
    year = moment.year + cycles * CYCLE_YEARS
    fraction = f"{EXACT.subtract(seconds, whole).copy_abs():f}"[1:]
    return f"{'-' * (year < 0)}{abs(year):04}-{moment:%m-%dT%H:%M:%S}{fraction}Z"
