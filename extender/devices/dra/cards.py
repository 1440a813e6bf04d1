"""The ledger's cards, loads, asks and uses, with what DRA adds to each."""

from extender.devices.dra.rule import Taken
from extender.model.dra import Consumed, Layout, Want
from extender.model.grants import CardUse
from extender.model.node import Card, Load
from extender.model.quantity import MEBIBYTE
from extender.model.request import Ask
from extender.model.words import counted


class DraCard(Card, frozen=True, kw_only=True):
    layout: Layout


class DraLoad(Load, frozen=True):
    taken: Taken = ()
    # The same, without the amounts of memory and cores, which the ledger's arrays have.
    outline: Taken = ()
    # The promises on the card, each as its device, what it consumes, and its spares.
    promised: tuple[tuple[int, Consumed, int], ...] = ()


class DraUse(CardUse, frozen=True):
    # Its index in the card's layout.
    device: int = 0
    consumed: Consumed = ()
    # The `Result.key` of a device that a claim has. Empty for a prediction.
    key: str = ""
    # For a prediction, a bit for each device that would serve as well, by `Device.order`.
    spares: int = 0

    @property
    def name(self) -> str:
        return f"{self.uuid}#{self.device}" if self.device else self.uuid

    @property
    def stands_alone(self) -> bool:
        return True


class DraAsk(Ask, frozen=True, kw_only=True):
    want: Want

    @property
    def is_predicted(self) -> bool:
        return True

    @property
    def doubt(self) -> str | None:
        return self.want.doubt

    @property
    def wording(self) -> str | None:
        if self.want.resource is not None:
            return None
        ways = (
            ("every device" if each.count is None else counted(each.count, "device"))
            + f" of class {each.device_class}"
            + "".join(f", with {_amount(*pair)}" for pair in each.capacity)
            for each in self.want.options
        )
        return ", or else ".join(ways)


def _amount(name: str, value: int) -> str:
    return f"{-(-value // MEBIBYTE)} MiB" if name == "memory" else f"{value} {name}"


def taken_of(load: Load) -> Taken:
    return load.taken if isinstance(load, DraLoad) else ()
