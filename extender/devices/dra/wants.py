"""From a claim's requests to what they want of cards."""

from collections.abc import Collection, Mapping, MutableMapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from extender.devices.dra.objects import Alternative, DeviceClass, DeviceRequest, Requests
from extender.devices.dra.rule import MEMORY, amounts, demand, is_selected
from extender.devices.dra.selectors import compiled, cost, judge, literals
from extender.model.dra import Constraint, Device, Option, Want
from extender.model.errors import InputError, quoted
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.quantity import MEBIBYTE, amount
from extender.model.refusal import Reason
from extender.model.request import WHOLE_CARD_CORES

# Of a claim's own selectors, each on every kind of device that the cluster has. All calls wait meanwhile.
_MOST_COST = 20_000_000
_TOO_DEAR = "its claim's selectors would cost too much to judge"


class Wanted(NamedTuple):
    wants: tuple[Want, ...]
    # False if the claim asks for other devices too, or for admin access, which takes nothing.
    is_complete: bool


class _Selection(NamedTuple):
    # The selectors up to the first that cannot be judged, and why that cannot.
    judged: tuple[str, ...]
    doubt: str | None
    # One of each size among the devices that those select. Each UUID that is named makes another kind.
    sizes: list[Device]


class Reader(NamedTuple):
    drivers: Collection[str]
    classes: Mapping[str, DeviceClass]
    # Every kind of device that those drivers offer.
    devices: Collection[Device]
    # By selectors. It must be cleared when the devices change.
    selections: MutableMapping[tuple[str, ...], _Selection]
    minor_version: int | None = None

    def read(self, claim: Requests) -> Wanted:
        """Raises `InputError`."""
        options = [self._options(claim, request) for request in claim.requests]
        asked = (one for each in claim.requests for one in (each.exactly, *each.first_available) if one)
        own = {selector.cel.expression for each in asked for selector in each.selectors}
        is_too_dear = sum(map(cost, own)) * len(self.devices) > _MOST_COST
        wants = [self.want(each, _TOO_DEAR if is_too_dear else None) for each in options]
        return Wanted(tuple(filter(None, wants)), all(wants))

    def option(self, name: str) -> Option:
        if name not in self.classes:
            raise InputError(f"DeviceClass {quoted(name)} does not exist")
        selectors = tuple(each.cel.expression for each in self.classes[name].spec.selectors)
        return Option(name, selectors, minor_version=self.minor_version)

    def want(self, options: Sequence[Option], doubt: str | None = None) -> Want | None:
        """None unless it can be met with cards alone."""
        judged, skips_own = [], doubt is not None
        for option in options:
            if skips_own:
                of_class = self.option(option.device_class).selectors
                option = replace(option, selectors=of_class, count=option.count or 1)
            if not self._is_for_cards(option):
                return None
            known, cause, _ = self._selection(option.selectors)
            judged.append(replace(option, selectors=known, count=option.count or 1) if cause else option)
            doubt = doubt or cause
        return Want(tuple(judged), *self._least(judged), doubt) if judged else None

    def _options(self, claim: Requests, request: DeviceRequest) -> list[Option]:
        if request.exactly is not None:
            is_admins = request.exactly.admin_access
            return [] if is_admins else [self._option(claim, request.exactly, {request.name})]
        return [
            self._option(claim, each, {request.name, f"{request.name}/{each.name}"})
            for each in request.first_available
        ]

    def _option(self, claim: Requests, asked: Alternative, names: set[str]) -> Option:
        constraints = (
            Constraint(number, each.match_attribute or each.distinct_attribute, not each.match_attribute)
            for number, each in enumerate(claim.constraints)
            if not each.requests or not names.isdisjoint(each.requests)
        )
        of_class = self.option(asked.device_class_name)
        return replace(
            of_class,
            selectors=of_class.selectors + tuple(each.cel.expression for each in asked.selectors),
            count=None if asked.allocation_mode == "All" else min(max(1, asked.count), MAX_CARD_AMOUNT),
            capacity=tuple(
                sorted((name, amount(quoted(name), n)) for name, n in asked.capacity.requests.items())
            ),
            tolerations=tuple(
                (each.key, each.operator, each.value, each.effect) for each in asked.tolerations
            ),
            constraints=tuple(constraints),
        )

    def _is_for_cards(self, option: Option) -> bool:
        """By its class, even while no node has any. A class with no selector leaves it to the claim."""
        of_class = self.option(option.device_class)
        option = of_class if of_class.selectors else option
        names = {option.device_class, *(name for each in option.selectors for name in literals(each))}
        return not names.isdisjoint(self.drivers) or any(is_selected(option, each) for each in self.devices)

    def _selection(self, selectors: tuple[str, ...]) -> _Selection:
        if selectors not in self.selections:
            left, judged, cause = list(self.devices), selectors, None
            for done, text in enumerate(selectors):
                outcomes = [judge(text, device) for device in left]
                if cause := next(
                    (each for each in (compiled(text), *outcomes) if isinstance(each, str)), None
                ):
                    judged = selectors[:done]
                    break
                left = [device for device, outcome in zip(left, outcomes, strict=True) if outcome]
            sizes = {(each.capacity, each.is_shared, each.memory, each.cores): each for each in left}
            self.selections[selectors] = _Selection(judged, cause, list(sizes.values()))
        return self.selections[selectors]

    def _least(self, options: Sequence[Option]) -> tuple[int | None, int]:
        sizes, is_whole = [], True
        for option in options:
            for device in self._selection(option.selectors).sizes:
                if not isinstance(taken := demand(option, device), Reason):
                    sizes.append(size := amounts(device, taken))
                    is_whole &= size[0] == device.memory and device.cores == WHOLE_CARD_CORES
        if not sizes:
            asked = min(dict(option.capacity).get(MEMORY, 0) for option in options) // MEBIBYTE
            return min(asked, MAX_CARD_AMOUNT) or None, 0
        return (None, 0) if is_whole else (max(1, min(sizes)[0]), min(cores for _, cores in sizes))
