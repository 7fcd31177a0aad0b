"""The fake driver in place of cuda.bindings, for warplab's own calls. What would run apart runs in this process."""

import contextlib
import tempfile

from cuda.bindings import driver

import warplab
from fakes.driver import SIGNATURES, FakeDriver
from warplab.driver.real import building, calls, card, gpu
from warplab.exercises.plans import measuring
from warplab.frontends.patching import patched

_HAS_A_REAL_ONE = card.has_real_gpu()


class _Bindings:
    def __init__(self, fake):
        self._fake = fake

    def __getattr__(self, name):
        def call(*arguments):
            if not _HAS_A_REAL_ONE:  # the real binding converts its arguments before it misses the library
                with contextlib.suppress(RuntimeError):
                    getattr(driver, name)(*arguments)
            return self._fake.answer(name, *(item if isinstance(item, bytes) else int(item) for item in arguments))

        return call if name in SIGNATURES else getattr(driver, name)


def look_again():
    card._survey.cache_clear(), gpu.real_gpu.cache_clear()


def remembering(fake, machine_code):
    return lambda texts, *options: fake.sources.remember(machine_code(texts, *options), texts)


@contextlib.contextmanager
def plugged_in(name="t4", **options):
    with tempfile.TemporaryDirectory() as folder:
        fake = FakeDriver(name, folder, **options)
        patches = [
            (calls, "driver", _Bindings(fake)),
            (building, "machine_code", remembering(fake, building.machine_code)),
            (measuring.apart, "call", lambda _, function, *arguments: function(*arguments)),
        ]
        try:
            with patched(patches):
                look_again()
                yield fake
        finally:
            look_again()
            warplab.use("t4")
