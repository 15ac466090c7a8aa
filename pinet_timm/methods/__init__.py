"""One module a method. Each registers its settings when imported, and loads torch only when it is to train."""

from pinet_timm.methods import pinet, protopnet, protopool, protopshare, st_protopnet, tesnet  # noqa: F401
