"""Saying which of several scenes a message is about, and keeping a job's warnings for its report."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_SUBJECT: ContextVar[str] = ContextVar("subject", default="")
# The warnings of the job that is running, by subject.
_WARNINGS: ContextVar[dict[str, list[str]] | None] = ContextVar("warnings", default=None)


def _name_the_subject(record: logging.LogRecord) -> bool:
    if subject := _SUBJECT.get():
        record.msg = f"{subject}: {record.getMessage()}"
        record.args = ()
    return True


def _keep_warning(record: logging.LogRecord) -> bool:
    kept = _WARNINGS.get()
    is_about_result = not getattr(record, "is_about_machine", False)
    if kept is not None and is_about_result and record.levelno >= logging.WARNING:
        kept.setdefault(_SUBJECT.get(), []).append(record.getMessage())
    return True


# These come first, since a job that is watched has a filter that lets no message pass.
logging.getLogger("torchrs").filters[:0] = [_name_the_subject, _keep_warning]


@contextmanager
def messages_about(subject: str) -> Iterator[None]:
    """Put a name before whatever the block logs. Other threads have their own."""
    token = _SUBJECT.set(subject)
    try:
        yield
    finally:
        _SUBJECT.reset(token)


@contextmanager
def keeping_warnings(earlier: Sequence[str] = ()) -> Iterator[None]:
    """Keep what the block warns of, after any `earlier` warnings. A job within a job adds to the outer one's."""
    outer = _WARNINGS.get()
    kept = {} if outer is None else outer
    kept.setdefault("", []).extend(earlier)
    token = _WARNINGS.set(kept)
    try:
        yield
    finally:
        _WARNINGS.reset(token)


def warnings_so_far() -> list[str]:
    """Those of the running job, each once. Within `messages_about`, those about other subjects are left out."""
    kept = _WARNINGS.get() or {}
    subjects = ["", _SUBJECT.get()] if _SUBJECT.get() else list(kept)
    return list(dict.fromkeys(message for subject in subjects for message in kept.get(subject, ())))
