"""Records that Python and compiled code share. One class gives both the layout in memory and the types."""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Protocol, Self

import numpy as np


class Items(Protocol):
    """A field that is an array, or a pointer. Compiled code checks no bounds."""

    def __getitem__(self, index: int) -> int: ...

    def __setitem__(self, index: int, value: int) -> None: ...


Int32 = Annotated[int, "i4"]  # a plain int has 64 bits
Word = Annotated[int, "u4"]
LaneWords = Annotated[Items, "(32,)u4"]
LaneInts = Annotated[Items, "(32,)i4"]
LaneLongs = Annotated[Items, "(32,)i8"]


_structure_of: Any = functools.cache(np.ctypeslib.as_ctypes_type)


class Record:
    """Compiled code gets one by reference, and reads `op.pc`. Python sees NumPy's own record, and reads `op["pc"]`.

    That is slow for a record which Python uses after every burst, so `alone` makes one with attributes.
    """

    dtype: ClassVar[np.dtype]

    def __init_subclass__(cls) -> None:
        fields = inspect.get_annotations(cls).items()
        cls.dtype = np.dtype([(name, "i8" if kind is int else kind.__metadata__[0]) for name, kind in fields], True)

    @classmethod
    def alone(cls) -> Self:
        """Of zeros. `address_of_record` says where it is."""
        return _structure_of(cls.dtype)()

    @classmethod
    def offset_of(cls, field: str) -> int:
        assert cls.dtype.fields
        return cls.dtype.fields[field][1]


address_of_record: Callable[[Any], int] = ctypes.addressof
