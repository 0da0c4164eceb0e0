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
_BEGINNING = 48
"""This much of a secret is recognised without the rest. Python cuts at 200 and PostgreSQL at 63, unmarked."""
_ALREADY_BARE = re.compile(r"(?: ?[!#$(-*,-\[\]-~]++)++")
_LIKE_UTF_8 = re.compile(r"[\xc2-\xf4][\x80-\xbf]|[\ud800-\udfff]")
_LONGEST_WHOLE = 4096
_KEPT_AT_EACH_END = 512
_GAP = "\0abridged\0"


def abridged[T: (str, bytes)](secret: T) -> T:
    """What stands for a secret in a set and in storage. Of a whole document, that is only its two ends.

    Where its beginning is found, all the rest of the text counts as the secret.
    """
    if len(secret) <= _LONGEST_WHOLE:
        return secret
    gap = _GAP if isinstance(secret, str) else _GAP.encode()
    return secret[:_KEPT_AT_EACH_END] + gap + secret[-_KEPT_AT_EACH_END:]


class SecretSet(set[str]):
    """It only grows, by `add`, `update` and `|=`. Several threads may use it.

    It compares *forms*: a member as it is and with its quoting undone, all in one letter case.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        super().__init__()
        self.first: list[str] = []
        """The first thousand that were not added `in_passing`."""
        self._lock = threading.Lock()
        self._new: list[str] = []
        self._anchors: list[str] = []
        self._indexed: list[str] = []
        self._members: dict[str, list[str]] = {}
        """By each form, or by the `_BEGINNING` of a longer one."""
        self._long_forms: dict[str, tuple[int, list[tuple[str, str]]]] = {}
        """By each beginning that was met: how many of its members are done, and their sorted forms."""
        self._lengths: dict[int, dict[str, tuple[int, ...]]] = {}
        self._longest = 0
        self._sorted: tuple[int, list[str], list[str]] = (0, [], [])
        if secrets:
            self.update(secrets)

    def add(self, secret: str) -> None:
        self.update([secret])

    def update(self, *groups: Iterable[str], in_passing: bool = False) -> None:
        with self._lock:
            for given in (secret for group in groups for secret in group):
                secret = given if len(given) <= _LONGEST_WHOLE else abridged(given)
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
        views = map(_folded, {text, bare(text)})
        return {secret for view in views for _, members in self._matches(view) for secret in members}

    def spans_in(self, text: str) -> list[Span]:
        """Where the text holds a member, or what a cut such as `...` has left of one."""
        is_cut = bool(self) and _CUT.search(text) is not None
        if not (self._may_be_in(text) or is_cut):
            return []
        view = BareText(text)
        folded = _folded(view.text)
        in_view = [*(span for span, _ in self._matches(folded)), *(self._remains(folded) if is_cut else ())]
        return [*(span for span, _ in self._matches(_folded(text))), *map(view.original, in_view)]

    def _may_be_in(self, text: str) -> bool:
        """A quick look that spares most texts the search."""
        if self._new:
            self._index()
        return len(self) > _FEW or any(map(text.casefold().__contains__, self._anchors))

    def _index(self) -> None:
        with self._lock:
            for secret in self._new:
                if len(self) <= _FEW:
                    pieces = _NEVER_ESCAPED.findall(secret[:_BEGINNING])
                    self._anchors.append(max(pieces, key=len, default="").lower())
                for key in _keys_of(secret):
                    if key in self._members:
                        self._members[key].append(secret)
                        continue
                    self._members[key] = [secret]
                    head = key[:_HEAD]
                    by_head = self._lengths.setdefault(len(head), {})
                    if len(key) not in (lengths := by_head.get(head, ())):
                        by_head[head] = (*lengths, len(key))
            self._indexed += self._new
            self._new = []

    def _matches(self, text: str) -> Iterator[tuple[Span, list[str]]]:
        """Each place in a folded text, with the members that are there."""
        covered: dict[str, int] = {}  # A document of zeros begins again at each of its bytes.
        for start, end in self._search_each(text) if len(self) <= _FEW else self._look_up_each_place(text):
            if end - start == _BEGINNING:
                if end > covered.get(key := text[start:end], 0):
                    span, members = self._longest_match(text, start)
                    covered[key] = span[1]
                    yield span, members
            elif _stands_out(text, start, end):
                yield (start, end), self._members[text[start:end]]

    def _search_each(self, text: str) -> Iterator[Span]:
        for key in list(self._members):
            start = text.find(key)
            while start >= 0:
                yield start, start + len(key)
                start = text.find(key, start + 1 + len(key) // 16)  # Two finds may overlap.

    def _look_up_each_place(self, text: str) -> Iterator[Span]:
        for size, by_head in list(self._lengths.items()):
            for start in range(len(text) - size + 1):
                if (head := text[start : start + size]) in by_head:
                    for length in by_head[head]:
                        if start + length <= len(text) and text[start : start + length] in self._members:
                            yield start, start + length

    def _longest_match(self, text: str, start: int) -> tuple[Span, list[str]]:
        """Of the members that begin as the text does there, the one that it follows furthest."""
        key, rest = text[start : start + _BEGINNING], text[start : start + 2 * _LONGEST_WHOLE]
        with self._lock:
            members = self._members[key]
            done, forms = self._long_forms.get(key, (0, []))
            if done < len(members):
                new = [(form, each) for each in members[done:] for form in _forms_of(each)]
                forms = sorted([*forms, *new])
                self._long_forms[key] = len(members), forms
        place = bisect_left(forms, (rest, ""))
        nearest = forms[max(place - 1, 0) : place + 1]
        length, secret = max((_in_common(form, rest), secret) for form, secret in nearest)
        return (start, len(text) if _GAP in secret else start + max(length, _BEGINNING)), [secret]

    def _remains(self, text: str) -> Iterator[Span]:
        """The beginning of a member before a cut, and the end of one after it."""
        with self._lock:
            done, forwards, backwards = self._sorted
            if done < len(self._indexed):
                new = [form for secret in self._indexed[done:] for form in _forms_of(secret)]
                forwards, backwards = sorted(forwards + new), sorted(backwards + [form[::-1] for form in new])
                self._sorted = len(self._indexed), forwards, backwards
                self._longest = max(self._longest, max(map(len, new), default=0))
        edges = [0, *(edge for cut in _CUT.finditer(text) for edge in cut.span()), len(text)]
        reach = self._longest + _LONGEST_BROKEN_ESCAPE
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            between = text[start:end]
            if end < len(text) and (length := _begun_at_end(between[-reach:], forwards)):
                yield end - length, end
            if start > 0 and (length := _begun_at_end(between[:reach][::-1], backwards)):
                yield start, start + length


def _folded(text: str) -> str:
    """In one letter case, with each character in its place. A ß stays, since it would become two."""
    if len(folded := text.casefold()) == len(text):
        return folded
    one_for_one = {ord(each): other for each in set(text) if len(other := each.casefold()) == 1}
    return text.translate(one_for_one)


def _keys_of(secret: str) -> Iterable[str]:
    """What it is looked up by. The rest of a long secret is worked on only once this has been found."""
    if len(secret) > 3 * _BEGINNING:
        forms = _forms_of(secret[: 3 * _BEGINNING])
        if min(map(len, forms)) > _BEGINNING + 2 * _LONGEST_BROKEN_ESCAPE:
            return {form[:_BEGINNING] for form in forms}
    return {form[:_BEGINNING] for form in _forms_of(secret)}


def _forms_of(secret: str) -> list[str]:
    if (secret[0] not in "nrtbfxuU " and _ALREADY_BARE.fullmatch(secret)) or _NEVER_ESCAPED.fullmatch(secret):
        return [secret.lower()]
    forms = [secret, bare(secret)]
    if _LIKE_UTF_8.search(secret):  # Written as \xc3\xa9, two letters read as the bytes of one.
        forms.append(bare(ascii(secret)))
    # After a backslash, as in DOMAIN\name, the n reads as an escape.
    if secret[0] in "nrtbfxuU%" and len(forms[1]) > _HEAD + 1:
        forms.append(bare("\\" + secret))
    if len(forms[1]) < _HEAD:  # It is mostly quotes, backslashes and spaces, which the bare form lacks.
        forms += [json.dumps(secret)[1:-1], repr(secret)[1:-1]]
    cases = {secret.casefold(), secret.lower(), secret.upper()}
    if "\\" in secret or {case.casefold() for case in cases} != {_folded(secret)}:
        forms += map(bare, cases)  # Another case has other escapes, or other letters, as SS for ß.
    return list(dict.fromkeys(map(_folded, filter(None, forms))))


def _in_common(form: str, text: str) -> int:
    """The length of the beginning that they share."""
    return bisect_left(range(1, len(form) + 1), True, key=lambda length: not text.startswith(form[:length]))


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
