"""Prototype heads, by the name that `timm.create_model(head=...)` takes."""

from pinet_timm.models.heads.base import Head
from pinet_timm.models.heads.pinet import PINetHead
from pinet_timm.models.heads.protopnet import ProtoPNetHead

HEADS: dict[str, type[Head]] = {"pinet": PINetHead, "protopnet": ProtoPNetHead}
