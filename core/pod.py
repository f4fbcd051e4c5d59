"""Several containers that run as one job."""

from msgspec import Struct


class Pod(Struct, frozen=True, omit_defaults=True):
    name: str
