"""CEL selectors, on a card as NVIDIA's driver publishes it."""

import msgspec
import pytest

from dev import dra
from extender.devices.dra.objects import ResourceSlice
from extender.devices.dra.pools import publish, read_slice
from extender.devices.dra.selectors import judge, named_values

OWN = f"device.attributes['{dra.NVIDIA}']"
MEMORY = f"device.capacity['{dra.NVIDIA}'].memory"
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


def verdict(expression):
    read = read_slice(msgspec.convert(dra.nvidia_slice("n", 1), ResourceSlice))
    published, _ = publish("n", [[read]], (), named_values(expression))
    return judge(expression, published.cards[0][1].devices[0])


@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        (f"{MEMORY}.compareTo(quantity('16Gi')) == 0", True),
        (f"{MEMORY} == quantity('16384Mi')", True),
        (f"{MEMORY}.isGreaterThan(quantity('18G'))", False),
        (f"{OWN}.driverVersion.isLessThan(semver('580.100.0'))", True),
        (f"{OWN}.driverVersion.isGreaterThan(semver('580.65.6-rc.1'))", True),
        (f"{OWN}.cudaComputeCapability.major() >= 9", False),
        (f"{OWN}.productName.lowerAscii().matches('^.*l4$')", True),
        (f"cel.bind(gpu, {OWN}, gpu.?profile.orValue('none') == 'none')", True),
        ("has(device.attributes['other.example.com'].model)", False),
        ("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:00'", True),
        ("device.allowMultipleAllocations", False),
        (f"{OWN}.uuid == 'GPU-n-0'", True),
        (f"'GPU-n-0' != {OWN}['uuid']", False),
        (f"{OWN}.uuid in ['GPU-n-1', 'GPU-n-2']", False),
    ],
)
def test_what_is_judged(expression, matches):
    assert verdict(expression) is matches


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (f"{OWN}.uuid.startsWith('GPU')", "a UUID can only be compared with literals"),
        (f"{OWN}.uuid == 'GPU-n' + '-0'", "a UUID can only be compared with literals"),
        (f"{OWN}.profile == '1g.6gb'", "profile"),
        ("isURL('x')", "undeclared reference to 'isURL'"),
        (f"{MEMORY}.isLessThan(quantity('many'))", "not a quantity"),
        (f"{TEN}.all(a, " * 5 + "true" + ")" * 5, "Iteration budget exceeded"),
        ("cel.bind(a, 'x', " + "cel.bind(a, a + a, " * 9 + "a != ''" + ")" * 10, "could cost too much"),
        ("1 +", "cannot be judged"),
    ],
)
def test_what_is_not_says_why(expression, cause):
    assert cause in verdict(expression)
