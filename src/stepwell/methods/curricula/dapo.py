"""DAPO's dynamic sampling: groups whose rewards are all equal are discarded and replaced."""

from stepwell.loop import Method
from stepwell.loop.settings import RefillSettings

DAPO = Method(gates=(lambda group: group.has_signal,), settings=(RefillSettings,), selective=True)
