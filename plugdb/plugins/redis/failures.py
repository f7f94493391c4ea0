"""Turns the driver's errors into the contract's, with the cause and the fix."""

from redis import exceptions

from plugdb import BackendError, Full, Misconfigured, Unavailable

FAILURES = (exceptions.RedisError, OSError)

ADVICE = {
    "BUSY": "another client's script is running; wait for it, or end it with SCRIPT KILL",
    "CLUSTERDOWN": "some slots have no primary, or this node cannot reach most of the others",
    "LOADING": "ADS goes on once Redis has loaded its data",
    "MISCONF": "Redis takes no writes while it cannot write to its disk; see its log",
    "NOAUTH": "give the password in the URL, as in redis://user:password@host",
    "NOPERM": "grant the Redis user this command, and the keys that begin with the namespace",
    "NOREPLICAS": "fewer replicas are in step than min-replicas-to-write asks for; bring them back or lower it",
    "WRONGPASS": "correct the user or the password in the URL",
}
REROUTED = {"MOVED", "ASK", "TRYAGAIN", "CHANGED", "READONLY", "MASTERDOWN"}
"""Codes which mean that the keys are now served elsewhere, or are on their way."""
REFUSED = {*ADVICE, *REROUTED, "OOM", "ALONE"}
"""Codes with which a script is refused before it writes anything."""


class Rerouted(Unavailable):
    """Nothing was done, and the call may succeed once ADS has looked at the servers again."""


def code_of(error: Exception) -> str | None:
    return getattr(error, "status_code", None)


def explain(error: Exception, address: str) -> BackendError:
    """For a command that is known to have written nothing."""
    code = code_of(error) or ""
    text = str(error).rstrip(".") or "no answer in time"
    if code in REFUSED and not text.startswith(code):
        text = f"{code} {text}"
    text = f"Redis at {address}: {text}"
    if isinstance(error, exceptions.MaxClientsReachedError):
        return Unavailable(f"{text}; raise maxclients in Redis")
    if code == "OOM":
        return Full(text)
    if code in REROUTED:
        return Rerouted(text)
    if code in ADVICE:
        text = f"{text}; {ADVICE[code]}"
    needs_operator = code == "NOPERM" or isinstance(error, exceptions.AuthenticationError)
    return (Misconfigured if needs_operator else Unavailable)(text)
