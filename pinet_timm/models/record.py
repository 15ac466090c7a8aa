"""What a model knows about its own training: the `pinet` section of `config.json`."""

import hashlib
import zlib
from dataclasses import asdict, dataclass, field, fields, replace
from types import UnionType
from typing import Any, NoReturn, get_args, get_origin

import torch

from pinet_timm.errors import PinetError
from pinet_timm.models.timm_private import SavedByTimm

FORMAT_VERSION = 2


class _FrozenDict(dict[str, Any]):
    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A model's record cannot be changed in place.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> Any:
        return type(self), (dict(self),)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return _FrozenDict({key: _frozen(item) for key, item in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class Record:
    """An immutable account of a model, which holds no paths, file names or pixels.

    `projected`, `familiar_above`, `calibration` and `results` are measurements: they are true only of the weights and
    the input size that `weights` identifies. `RecordedModule.note_measured` is the one way to set them.

    Attributes:
        crop: "box" if the model was trained on box crops, else "none".
        pixel_scale: black and white for photos of more than 8 bits; None in format 1, which scaled each by itself.
        projected: whether every prototype is a real training patch.
        familiar_above: a photo whose `familiarity` is below this is flagged as unfamiliar.
        calibration: the held-out "photos", the separate "cases" among them, their mean "look", and for each tolerated
            error rate the probability that an answer needs ("sure_above"). It is empty if there were no such photos.
        logit_scale: the factor that calibration has folded into the trained weights.
        base_model: the Hub id of the weights that training started from.
        data: the photo counts, and the data's "name" if that is a Hub id or the user gave it.
        training: the recipe, seed and precision.
        history: what was done to the model after training, in order.
        results: test figures, measured on the data called `tested_on`, whose Hub id is `tested_on_id` if it has one.
    """

    format_version: int = FORMAT_VERSION
    crop: str = "none"
    pixel_scale: dict[str, Any] | None = field(default_factory=dict)
    projected: bool = False
    familiar_above: float | None = None
    calibration: dict[str, Any] = field(default_factory=dict)
    logit_scale: float = 1.0
    base_model: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    history: tuple[str, ...] = ()
    results: dict[str, float] = field(default_factory=dict)
    tested_on: str = ""
    tested_on_id: str = ""
    weights: str = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _frozen(value))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Record:
        """Read the record of a `config.json`. One that timm wrote has it among the model's arguments."""
        section = config.get("pinet", config.get("model_args", {}).get("pinet", {}))
        if (version := section.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
            raise PinetError(
                f"This model has format version {version}, and this pinet_timm reads up to {FORMAT_VERSION}. "
                "Upgrade pinet_timm."
            )
        record = cls(**{"pixel_scale": None} | section)
        for one in fields(cls):
            allowed: Any = get_args(one.type) if isinstance(one.type, UnionType) else [one.type]
            kind = tuple(get_origin(option) or option for option in allowed)
            value = getattr(record, one.name)
            if not isinstance(float(value) if type(value) is int and isinstance(0.0, kind) else value, kind):
                raise TypeError(f"{one.name} cannot be {value!r}")
        if not all(isinstance(value, int | float) for value in record.results.values()):
            raise TypeError("results must be numbers")
        if found := record.calibration:
            numbers = [found["photos"], found["cases"], *map(float, found["sure_above"]), *found["sure_above"].values()]
            if not all(isinstance(value, int | float) and value > 0 for value in (record.logit_scale, *numbers)):
                raise TypeError("calibration must hold positive numbers")
        look = found.get("look")
        if look and not all(
            isinstance(one, int | float)
            for row in ([look["weight"], look["distance"]], look["centre"], *look["axes"])
            for one in row
        ):
            raise TypeError("the look must be numbers")
        return record

    def with_event(self, event: str) -> Record:
        """This record with one more entry in its history."""
        return replace(self, history=(*self.history, event))

    def with_facts(self, **facts: Any) -> Record:
        """This record with other values for fields that are not measurements, such as `crop` or `data`."""
        assert not facts.keys() & {*_UNMEASURED, "format_version"}, "Measurements are set by note_measured."
        return replace(self.upgraded() if "data" in facts else self, **facts)

    def unmeasured(self) -> Record:
        """This record without its measurements."""
        return replace(self, **_UNMEASURED)

    def upgraded(self) -> Record:
        """This record in today's format. Version 1 named data after its folder unasked, and such names are dropped."""
        if self.format_version == FORMAT_VERSION:
            return self
        zoo_name = self.data.get("name") if "credit" in self.data else None
        # A folder's name has no slash, and a Hub id has one.
        hub_id = self.tested_on if "/" in self.tested_on else ""
        return replace(
            self,
            format_version=FORMAT_VERSION,
            data={key: value for key, value in self.data.items() if key != "name" or zoo_name or "/" in str(value)},
            tested_on=self.tested_on if self.tested_on == zoo_name else hub_id,
            tested_on_id=hub_id,
        )


_UNMEASURED = {
    name: getattr(Record(), name)
    for name in ("projected", "familiar_above", "calibration", "results", "tested_on", "tested_on_id", "weights")
}


class Figures(dict[str, Any]):
    """The figures from `evaluate`. `weights` identifies the model whose card they may go on, if there is one."""

    weights = ""


class RecordedModule(SavedByTimm):
    """A module whose `record` shows measurements only while the weights are those that they were made on."""

    # What the subclass provides.
    img_size: tuple[int, ...]
    pretrained_cfg: dict[str, Any]
    backbone_args: dict[str, Any]

    _record = Record()
    _checked = (-1, "")  # the count of in-place changes at which the weights last had this fingerprint

    @property
    def record(self) -> Record:
        """Reading it hashes a sample of the weights, and all of them only after PyTorch has counted a change."""
        weights = self._record.weights
        if not weights or not weights.startswith(self._hash(sampled=True)):
            return self._record.unmeasured()
        return self._record if self._checked == (self._changes(), weights) else self.verified_record()

    @record.setter
    def record(self, record: Record) -> None:
        self._record = record

    def trust_record(self, record: Record, resized: bool = False) -> None:
        """Take the record that was saved with the weights that have just been loaded, perhaps at another size."""
        if record.format_version == 1 and record != record.unmeasured() and not resized:
            record = replace(record, weights=self.weights_fingerprint())  # that version stored none
        self._record, self._checked = record, (self._changes(), record.weights)

    def verified_record(self) -> Record:
        """The record, checked against every weight. Whatever is saved or published goes through this."""
        current = self._record.weights and self._record.weights == self.weights_fingerprint()
        return self._record if current else self._record.unmeasured()

    def has_stale_measurements(self) -> bool:
        """Whether the record has measurements that were made on other weights, or at another input size."""
        return self._record != self._record.unmeasured() and not self.verified_record().weights

    def note_measured(self, **measurements: Any) -> None:
        """Record what was measured on the present weights, and forget what was measured on any others."""
        assert measurements.keys() <= _UNMEASURED.keys(), "Other fields are set by Record.with_facts."
        weights, record = self.weights_fingerprint(), self._record.upgraded()
        self._record = replace(record if record.weights == weights else record.unmeasured(), **measurements)
        self._record = replace(self._record, weights=weights)

    def weights_fingerprint(self) -> str:
        """Identifies the weights and the input's size and normalisation, on any device and in any memory format."""
        fingerprint = self._hash(sampled=True) + self._hash(sampled=False)
        self._checked = (self._changes(), fingerprint)
        return fingerprint

    def model_args(self) -> dict[str, Any]:
        raise NotImplementedError

    def args_to_save(self) -> dict[str, Any]:
        return self.backbone_args | self.model_args() | {"pinet": asdict(self.verified_record().upgraded())}

    def _changes(self) -> int:
        return sum(value._version for value in self.parameters() if not value.is_inference())

    def _hash(self, sampled: bool) -> str:
        state, cfg = dict(sorted(self.state_dict().items())), self.pretrained_cfg
        tensors = list(state.values())
        if tensors[0].is_meta:
            return "no weights"
        if sampled:
            samples = [value if name.startswith("head.") else _sample(value) for name, value in state.items()]
            tensors = [torch.cat([sample.flatten().float() for sample in samples])]
        sums = [zlib.crc32(value.to("cpu", torch.float32).contiguous().numpy().data) for value in tensors]
        inputs = [list(map(float, values)) for values in (self.img_size, cfg["mean"], cfg["std"])]
        return hashlib.sha256(repr((inputs, sums)).encode()).hexdigest()[:16]


def _sample(value: torch.Tensor) -> torch.Tensor:
    """About four values along each dimension."""
    return value[tuple(slice(None, None, max(1, size // 4)) for size in value.shape)]
