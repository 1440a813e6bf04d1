"""The manual's commands and manifests, run as they are written, in the sandbox."""

import json
import re
import subprocess

import pytest
import yaml

from dev.binaries import REPOSITORY
from dev.objects import container, manifest
from dev.polling import eventually
from extender.model.settings import parse_settings
from tests.manual.hami import hami_installed
from tests.manual.pages import PAGES, blocks, lacking, steps
from tests.manual.terminal import Terminal
from tests.simulation.commands import trace_flags

# The commands that are left to other tests. dev/README.md lists them too.
NOT_RUN = {
    r"make ": "each starts a suite of its own, so only the target is checked",
    r"helm test ": "its container must really run, as it does in `make cluster-test`",
    r"cardledger dashboard": "it runs until Ctrl-C; tests/install/test_privacy.py starts it",
    r"kubectl apply -f config/ab/pods.yaml": "tests/install/test_install.py applies it, with both arms up",
}
# kubectl finds the pod, and its port or container. It then needs a kubelet, and fake nodes have no address.
UP_TO_THE_KUBELET = r"(?m)^(kubectl .* (?:port-forward|logs) .*)$"
FAILS_ONLY_THERE = (
    r'if said=$(\1 2>&1); then false; fi; grep "no preferred addresses" <<<$said || ! echo $said'
)
# There is no container engine. tests/install/test_image.py runs the Dockerfile's steps.
DOCKER = """
docker() {
  case "$1 $2" in
    "build --tag") test -f "$4/Dockerfile" && echo "$3" > built ;;
    "push $(cat built)") mv built pushed ;;
    *) false ;;
  esac
}
"""
# Their examples are of the cluster that `make run` serves.
ON_THE_DEMO = ("operating.md", "capacity.md")
# These change the install, so they come last. Each is given the release that must first be gone.
INSTALLING = {
    "moving-from-hami.md": "",
    "install.md": "hami --namespace kube-system",
    "comparing.md": "arm-b --namespace cardledger",
}
TEMPLATE = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [container(gpumem=1000)]}}


@pytest.fixture
async def terminal(tmp_path):
    opened = Terminal(tmp_path)
    opened.sandbox.start()
    try:
        await eventually(lambda: "Ctrl-C" in opened.announced(), "the sandbox's instructions", timeout=300)
        yield opened
    finally:
        status = opened.sandbox.terminate()
    assert status == 0


async def test_a_reader_can_follow_the_manual(terminal):
    """One test, since it has one sandbox and the pages build on each other."""
    save_readers_files(terminal)
    await follow(terminal, "README.md")
    with terminal.carrying_on("the sandbox's instructions"):
        await follow_the_sandboxs_instructions(terminal)
    with terminal.carrying_on("an eviction and an upgrade"):
        await evict_a_worker_and_change_a_setting(terminal)
    for page in PAGES:
        with terminal.carrying_on(page):
            await check_manifests(terminal, page)
    async with terminal.serving("cardledger serve --demo") as url:
        for page in ON_THE_DEMO:
            await follow(terminal, page, f"export CARDLEDGER_URL={url}\n")
    for page in sorted(PAGES.keys() - {"README.md", *ON_THE_DEMO, *INSTALLING}):
        await follow(terminal, page)
    await follow(terminal, "comparing.md", only="cardledger ")
    async with hami_installed(terminal):
        for page, gone in INSTALLING.items():
            await terminal.run(f"helm uninstall {gone}" if gone else "")
            await follow(terminal, page, DOCKER, only="(?!cardledger )" if page == "comparing.md" else "")
    assert not terminal.failures, "\n\n".join(terminal.failures)
    image = "kubectl -n cardledger get deployment cardledger -o jsonpath={..containers[0].image}"
    assert (terminal.folder / "pushed").read_text().strip() == await terminal.run(image)


def save_readers_files(terminal):
    terminal.variables["IMAGE"] = "registry.example.com/cardledger"
    trace_flags(terminal.folder, ["n1,64000,262144,2,T4"], ["a,1000,1024,1,500,,0,10"])
    for name in ("settings", "today", "proposed"):
        (terminal.folder / f"{name}.yaml").symlink_to(REPOSITORY / "config/settings.yaml")
    for page in PAGES:
        for _, text in blocks(page, "yaml"):
            if named := re.match(r"# ([\w-]+\.yaml)\n", text):
                (terminal.folder / named[1]).write_text(text)


async def follow(terminal, page, prelude="", only=""):
    for script, shown in (step for step in steps(page) if re.match(only, step.script.lstrip())):
        lines = [line for line in script.splitlines() if not any(re.match(each, line) for each in NOT_RUN)]
        script = re.sub(r"\bNODE\b(?= )", "gpu-a1", "\n".join(lines))
        script = re.sub(UP_TO_THE_KUBELET, FAILS_ONLY_THERE, script)
        if script.startswith("cardledger check"):
            # It exits with 1 on a blocker, as the sandbox's stock node is under the reader's settings.
            script, shown = f"{script} || [ $? = 1 ]", "10 nodes and … pods: …"
        with terminal.carrying_on(page):
            if script.startswith("cardledger serve "):
                async with terminal.serving(script):
                    await give_it_a_pod_to_see(terminal)
            elif shown:
                await until_it_prints(terminal, prelude + script, shown)
            elif script:
                await terminal.run(prelude + script)


async def until_it_prints(terminal, script, shown):
    async def prints():
        printed = await terminal.run(script)
        assert not lacking(shown, printed), f"{script} printed:\n{printed}"
        return True

    await eventually(prints)


async def give_it_a_pod_to_see(terminal):
    seen = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "seen-"},
        "spec": TEMPLATE["spec"],
    }
    await terminal.run("kubectl wait --for condition=Ready $(kubectl create -f - -o name)", json.dumps(seen))


async def follow_the_sandboxs_instructions(terminal):
    _, *commands = re.findall(r"^  (.+)$", terminal.announced().partition("Ctrl-C")[0], re.MULTILINE)
    await terminal.run("\n".join(commands))
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": TEMPLATE}
    await terminal.run(
        "kubectl apply -f -", json.dumps(manifest("apps/v1", "StatefulSet", "store", spec=spec))
    )
    await terminal.run("kubectl run no-gpu --image=ubuntu:24.04")

    async def only_those_that_cannot_fit_wait():
        pods = json.loads(await terminal.run("kubectl get pods -o json"))["items"]
        phases = {(each["metadata"]["name"].split("-")[0], each["status"]["phase"]) for each in pods}
        assert {name for name, phase in phases if phase != "Running"} == {"too", "pretrain"}
        return {"store", "no", "chat", "train", "notebook", "half", "mig", "stock"} <= {
            name for name, _ in phases
        }

    await eventually(only_those_that_cannot_fit_wait, timeout=60)
    assert "CUDA_DEVICE_MEMORY_LIMIT_0=40960m" in terminal.announced()


async def evict_a_worker_and_change_a_setting(terminal):
    async def workers():
        pods = json.loads(await terminal.run("kubectl get pods -l job-name=train -o json"))["items"]
        return {each["metadata"]["name"]: each["status"]["phase"] for each in pods}

    evicted = min(await workers())
    eviction = json.dumps(manifest("policy/v1", "Eviction", evicted))
    await terminal.run(
        f"kubectl create --raw /api/v1/namespaces/default/pods/{evicted}/eviction -f -", eviction
    )
    upgrade = "helm upgrade cardledger charts/cardledger -n cardledger --reuse-values"
    await terminal.run(f"{upgrade} --set settings.timeouts.hold=31")
    await until_it_prints(terminal, "kubectl cardledger settings", "hold: 31.0")

    async def is_replaced():
        found = await workers()
        return evicted not in found and list(found.values()) == ["Running"] * 4

    await eventually(is_replaced, timeout=90)


async def check_manifests(terminal, page):
    """The API server and the webhook admit each object. Any other YAML is settings, or the chart's values."""
    for _, text in blocks(page, "yaml"):
        for document in yaml.safe_load_all(text):
            if "podFailurePolicy" in document:
                template = {"spec": {**TEMPLATE["spec"], "restartPolicy": "Never"}}
                document = manifest("batch/v1", "Job", "example", spec=document | {"template": template})
            if "kind" in document:
                document["metadata"] |= {"namespace": "default"}
                await terminal.run("kubectl apply --dry-run=server -f -", json.dumps(document))
            elif document.keys() & {"settings", "webhook"}:
                await terminal.run("helm template charts/cardledger --values -", json.dumps(document))
            # HAMi's values go through its chart later, and our own annotations have tests of their own.
            elif not re.match(r"# hami-|cardledger\.io/", text):
                parse_settings(json.dumps(document))


def test_each_make_target_exists():
    commands = (line for page in PAGES for step in steps(page) for line in step.script.splitlines())
    targets = {line.split()[1] for line in commands if line.startswith("make ")}
    assert {"run", "test", "sandbox"} <= targets
    subprocess.run(["make", "--dry-run", *targets], cwd=REPOSITORY, check=True, capture_output=True)


def test_each_link_leads_somewhere_and_the_readme_lists_each_page():
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.+)", path.read_text())
        return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}

    broken = []
    beside = (REPOSITORY / name for name in ("CHANGELOG.md", "dev/README.md", "loadtest/README.md"))
    for page in (*PAGES.values(), *beside):
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
    assert set(
        re.findall(r"\(docs/(?:reference/)?([\w-]+\.md)", PAGES["README.md"].read_text())
    ) == PAGES.keys() - {"README.md"}
