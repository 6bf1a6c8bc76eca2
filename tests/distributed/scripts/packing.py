"""Packs a class from the module beside this script, as for another machine and as for this one."""

from pathlib import Path

from beside import Exponential

from pccore.distributed.parcels import pack

Path("foreign").write_bytes(pack(Exponential(), "a leaf", foreign=True))
Path("near").write_bytes(pack(Exponential(), "a leaf"))
