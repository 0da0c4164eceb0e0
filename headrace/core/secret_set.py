"""A set of secrets that finds its members in a text, in a time that does not grow with their number."""

import json
import re
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Self

from headrace.core.escapes import BareText, Span, bare

_HEAD = 4
"""Secrets are looked up by this many first characters. A shorter one counts only as a whole word."""
_LONGEST_SHORT_NUMBER = 5
_FEW = 100
"""Up to here it is quicker to search for each secret than to look up each place in the text."""
_MOST_FIRST = 1000
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9]+")
_CUT = re.compile(r" ?(?:\.\.\.+|…|\[shortened\]) ?")
_LONGEST_BROKEN_ESCAPE = 6


class SecretSet(set[str]):
    """It only grows, by `add`, `update` and `|=`. Several threads may use it."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        super().__init__()
        self.first: list[str] = []
        """The first thousand that were not added `in_passing`."""
        self._lock = threading.Lock()
        self._new: list[str] = []
        self._anchors: list[str] = []
        self._forms: dict[str, tuple[str, ...]] = {}
        self._lengths: dict[int, dict[str, tuple[int, ...]]] = {}
        self._longest = 0
        self._sorted: tuple[list[str], list[str]] = ([], [])
        if secrets:
            self.update(secrets)

    def add(self, secret: str) -> None:
        self.update([secret])

    def update(self, *groups: Iterable[str], in_passing: bool = False) -> None:
        with self._lock:
            for secret in (secret for group in groups for secret in group):
                if secret and secret not in self:
                    super().add(secret)
                    self._new.append(secret)
                    if not in_passing and len(self.first) < _MOST_FIRST:
                        self.first.append(secret)

    def __ior__(self, secrets: Iterable[str]) -> Self:  # type: ignore[override,misc]
        self.update(secrets)
        return self

    def found_in(self, text: str) -> set[str]:
        """The members that the text holds, as they are or quoted."""
        if not self._may_be_in(text):
            return set()
        forms = {view[start:end] for view in {text, bare(text)} for start, end in self._matches(view)}
        return {secret for form in forms for secret in self._forms[form]}

    def spans_in(self, text: str) -> list[Span]:
        """Where the text holds a member, or what a cut such as `...` has left of one."""
        is_cut = bool(self) and _CUT.search(text) is not None
        if not (self._may_be_in(text) or is_cut):
            return []
        view = BareText(text)
        in_view = [*self._matches(view.text), *(self._remains(view.text) if is_cut else ())]
        return [*self._matches(text), *map(view.original, in_view)]

    def _may_be_in(self, text: str) -> bool:
        """A quick look that spares most texts the search."""
        if self._new:
            self._index()
        return len(self) > _FEW or any(anchor in text for anchor in self._anchors)

    def _index(self) -> None:
        with self._lock:
            for secret in self._new:
                if len(self) <= _FEW:
                    self._anchors.append(max(_NEVER_ESCAPED.findall(secret), key=len, default=""))
                for form in _forms_of(secret):
                    self._forms[form] = (*self._forms.get(form, ()), secret)
                    self._longest = max(self._longest, len(form))
                    head = form[:_HEAD]
                    by_head = self._lengths.setdefault(len(head), {})
                    if len(form) not in (lengths := by_head.get(head, ())):
                        by_head[head] = (*lengths, len(form))
            self._new = []

    def _matches(self, text: str) -> Iterator[Span]:
        spans = self._search_each(text) if len(self) <= _FEW else self._look_up_each_place(text)
        return (span for span in spans if _stands_out(text, *span))

    def _search_each(self, text: str) -> Iterator[Span]:
        for form in list(self._forms):
            start = text.find(form)
            while start >= 0:
                yield start, start + len(form)
                start = text.find(form, start + 1 + len(form) // 16)  # Two finds may overlap.

    def _look_up_each_place(self, text: str) -> Iterator[Span]:
        for size, by_head in list(self._lengths.items()):
            for start in range(len(text) - size + 1):
                if (head := text[start : start + size]) in by_head:
                    for length in by_head[head]:
                        if start + length <= len(text) and text[start : start + length] in self._forms:
                            yield start, start + length

    def _remains(self, text: str) -> Iterator[Span]:
        """The beginning of a member before a cut, and the end of one after it."""
        with self._lock:
            forwards, backwards = self._sorted
            if len(forwards) < len(self._forms):
                new = list(self._forms)[len(forwards) :]
                forwards, backwards = sorted(forwards + new), sorted(backwards + [form[::-1] for form in new])
                self._sorted = forwards, backwards
        edges = [0, *(edge for cut in _CUT.finditer(text) for edge in cut.span()), len(text)]
        reach = self._longest + _LONGEST_BROKEN_ESCAPE
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            between = text[start:end]
            if end < len(text) and (length := _begun_at_end(between[-reach:], forwards)):
                yield end - length, end
            if start > 0 and (length := _begun_at_end(between[:reach][::-1], backwards)):
                yield start, start + length


def _forms_of(secret: str) -> Iterable[str]:
    if _NEVER_ESCAPED.fullmatch(secret):
        return [secret]
    forms = [secret, bare(secret)]
    if not secret.isascii():  # Written as \xc3\xa9, two letters read as the bytes of one.
        forms.append(bare(ascii(secret)))
    if len(forms[1]) > _HEAD + 1:  # After a backslash, as in DOMAIN\name, the n reads as an escape.
        forms.append(bare("\\" + secret))
    if len(forms[1]) < _HEAD:  # It is mostly quotes, backslashes and spaces, which the bare form lacks.
        forms += [json.dumps(secret)[1:-1], repr(secret)[1:-1]]
    return dict.fromkeys(filter(None, forms))


def _stands_out(text: str, start: int, end: int) -> bool:
    """A very short secret is part of many words by chance, and a short number of many numbers."""
    if end - start > _LONGEST_SHORT_NUMBER:
        return True
    neighbours = text[start - 1 : start] + text[end : end + 1]
    if end - start < _HEAD:
        return not any(map(str.isalnum, neighbours))
    return not (text[start:end].isdigit() and any(map(str.isdigit, neighbours)))


def _begun_at_end(text: str, forms: list[str]) -> int:
    """How many of the text's last characters are the beginning of one of the sorted forms."""
    for start in range(len(text) - _HEAD + 1):
        if not _is_beginning(text[start : start + _HEAD], forms):
            continue
        # The cut may have gone through an escape, whose rest matches nothing. Then more has to match.
        sure = max(start + 2 * _HEAD, len(text) - _LONGEST_BROKEN_ESCAPE)
        if _is_beginning(text[start:sure], forms):
            return len(text) - start
    return 0


def _is_beginning(text: str, forms: list[str]) -> bool:
    place = bisect_left(forms, text)
    return place < len(forms) and forms[place].startswith(text)
