"""An exception as data, for a step whose task has caught it and gone on."""

from contextlib import suppress
from typing import Any

from duetime._model.codec import ANY
from duetime._model.fidelity import Unfit


def _travels(value: object) -> bool:
    with suppress(Unfit):
        return bool(ANY.encode(value))
    return False


def pack_error(error: BaseException) -> bytes:
    """Attributes that are no plain data are left out."""
    args = error.args if _travels(error.args) else (str(error).encode(errors="replace").decode(),)
    fields, members = dict(vars(error)), None
    if isinstance(error, BaseExceptionGroup):
        args, members = (error.message,), [pack_error(each) for each in error.exceptions]
    elif isinstance(error, OSError):
        fields |= {name: at for name in ("filename", "filename2") if (at := getattr(error, name))}
    fields = {name: value for name, value in fields.items() if _travels(value)}
    return ANY.encode([type(error).__module__, type(error).__qualname__, args, fields, members])


def unpack_error(data: Any) -> Exception | None:
    """None if its class is gone, or cannot be made. Nothing is imported, and no `__init__` runs."""
    module, name, args, fields, members = ANY.decode(data)
    args += [[unpack_error(each) for each in members]] if members else []
    kinds: list[type[Exception]] = [Exception]
    for kind in kinds:  # it grows meanwhile
        kinds += type.__subclasses__(kind)
    for kind in reversed(kinds):
        if (kind.__module__, kind.__qualname__) == (module, name):
            with suppress(Exception):
                error = kind.__new__(kind, *args)
                error.args = tuple(args)
                for field, value in fields.items():
                    object.__setattr__(error, field, value)
                return error
    return None
