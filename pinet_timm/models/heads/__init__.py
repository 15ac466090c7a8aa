"""Prototype heads, by the name that `timm.create_model(head=...)` takes."""

from pinet_timm.models.heads.base import Head
from pinet_timm.models.heads.pinet import PINetHead
from pinet_timm.models.heads.protopnet import ProtoPNetHead, ProtoPShareHead
from pinet_timm.models.heads.protopool import ProtoPoolHead
from pinet_timm.models.heads.st_protopnet import STProtoPNetHead
from pinet_timm.models.heads.tesnet import TesNetHead
from pinet_timm.models.heads.usual import UsualHead

HEADS: dict[str, type[Head]] = {
    "pinet": PINetHead,
    "protopnet": ProtoPNetHead,
    "tesnet": TesNetHead,
    "protopshare": ProtoPShareHead,
    "protopool": ProtoPoolHead,
    "st_protopnet": STProtoPNetHead,
}


def head_class(head: str, neck: str) -> type[Head]:
    """PINet's head is as published on every neck but the default one."""
    return UsualHead if (head, neck) == ("pinet", "fine") else HEADS[head]
