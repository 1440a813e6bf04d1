"""CRDs that come and go under a running service, on the real API server."""

from dev.objects import gpu_pod
from dev.polling import eventually
from dev.service import Service
from dev.workloads.examples import crd_for, example, install, remove
from tests.e2e.racks import rack
from tests.e2e.test_missing_rights import FOLLOWED, reader_of


def member_of(group):
    return gpu_pod(group, uid=group, labels={"scheduling.x-k8s.io/pod-group": group})


async def until_answered(service, member, text):
    async def is_answered():
        passed, refused = await service.filter(member, "a1")
        assert text in (refused.get("a1") or str(passed)), (passed, refused)
        return True

    await eventually(is_answered, text)


async def test_a_kind_is_followed_as_its_crd_comes_and_goes(start):
    cluster = await start(*rack("a", 1, 16000))
    group, member = example("podgroup-coscheduling")[0], member_of("llama")
    await install(cluster.api, unknown := crd_for(group | {"apiVersion": "scheduling.x-k8s.io/v9"}))
    await until_answered(cluster.service, member, "and no other version is read")
    await remove(cluster.api, unknown)
    await install(cluster.api, crd := crd_for(group))
    try:
        await cluster.api.create(group)
        await until_answered(cluster.service, member_of("later"), "PodGroup later has not been seen yet")
        await until_answered(cluster.service, member, "PodGroup llama: 1 of 4 pods exist")
    finally:
        await remove(cluster.api, crd)
    await until_answered(cluster.service, member, "['a1']")
    # It remembers pods that it was only asked about.
    cluster.service.kill()


async def test_the_lack_of_a_right_to_an_optional_kind_is_named_and_stops_nothing(
    api, control_plane, tmp_path
):
    await api.create_all(rack("a", 1, 16000))
    kubeconfig = control_plane.write_kubeconfig("narrow", token=await reader_of(api, "narrow", FOLLOWED))
    service = await Service(tmp_path, kubeconfig).start()
    try:
        assert await service.filter(gpu_pod("plain", 1000, uid="plain"), "a1") == (["a1"], {})
        member = member_of("llama")
        await until_answered(service, member, 'cannot list resource "podgroups"')
    finally:
        service.kill()
