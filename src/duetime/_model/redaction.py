"""Arguments as they are shown, and keeping those that are secret out of other text."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from duetime._model.codec import NIL
from duetime._model.payloads import Arguments, Place, as_arguments, by_place, split
from duetime._model.pydantic_models import drop_notes
from duetime._model.tags import MASK, Data, Masked, decode_masked

ANY_PLACE = "*"  # for secrets in *args or **kwargs

_MOST_COMPARISONS, _KEPT_CHARACTERS = 10**7, 8000
_SHORTEST_SECRET = 4  # hiding a shorter text wherever it occurs would garble the rest


class Hidden(NamedTuple):
    """Where a task takes what is not to be shown. In a checked call, tags say so too.

    `with_secrets` are annotated with a secret somewhere inside, which only such a call marks.
    """

    redacted: Sequence[Place] = ()
    with_secrets: Sequence[Place] = ()


def _masked(payload: Data, hidden: Hidden) -> Iterator[tuple[Place, Masked]]:
    parts, is_by_name = split(payload)
    for place, data in parts.items():
        masked = decode_masked(data)
        may_have_one = place in hidden.with_secrets or ANY_PLACE in hidden.with_secrets
        is_unmarked = is_by_name and may_have_one and bytes(data) != NIL
        if place in hidden.redacted or (is_unmarked and not masked.secrets):
            masked = Masked(MASK, [masked.value, *masked.secrets])
        yield place, masked


def shown(payload: Data, hidden: Hidden, typed: Arguments | None = None) -> Arguments:
    """`typed` are the arguments as the task gets them. They are used unless they hold a secret."""
    known = by_place(*typed) if typed else {}
    values = {}
    for place, (value, secrets) in _masked(payload, hidden):
        if secrets or place not in known:
            drop_notes(value)
        values[place] = value if secrets else known.get(place, value)
    return as_arguments(values)


def _secret_values(payload: Data, hidden: Hidden) -> list[Any]:
    with suppress(ValueError):  # large arguments that are not at hand
        return [secret for _, masked in _masked(payload, hidden) for secret in masked.secrets]
    return []


def has_secrets(payload: Data, hidden: Hidden) -> bool:
    return bool(_secret_values(payload, hidden))


def secrets_in(payload: Data, hidden: Hidden) -> list[str]:
    """The texts in the secret arguments, also as `repr` spells them. The longest is first."""
    values, texts = _secret_values(payload, hidden), set()
    for value in values:  # it grows meanwhile
        if isinstance(value, dict | list | tuple):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str | bytes):
            text = value.decode(errors="replace") if isinstance(value, bytes) else value
            texts |= {text, repr(value).removeprefix("b")[1:-1]}
        elif not isinstance(value, bool | None):
            texts.add(str(value))
    return sorted((text for text in texts if len(text) >= _SHORTEST_SECRET), key=len, reverse=True)


def hide(text: str, secrets: Sequence[str]) -> str:
    """A long text with very many secrets keeps only its start, which bounds the work."""
    if len(text) * len(secrets) > _MOST_COMPARISONS:
        margin = len(secrets[0])  # in which the cut may have split a secret
        if len(text) > _KEPT_CHARACTERS + margin:
            return hide(text[: _KEPT_CHARACTERS + margin], secrets)[:-margin] + " [...]"
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text
