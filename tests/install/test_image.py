"""The Dockerfile's steps, run in a folder in place of a container."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp

from dev.binaries import REPOSITORY
from dev.chart.helm import render
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port


def stages() -> list[list[tuple[str, str]]]:
    found: list[list[tuple[str, str]]] = []
    for line in (REPOSITORY / "Dockerfile").read_text().splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "FROM":
            found.append([])
        elif instruction not in ("", "#"):
            found[-1].append((instruction, rest))
    return found


def run_build_stage(steps: list[tuple[str, str]], root: Path) -> None:
    sent = {line[1:] for line in (REPOSITORY / ".dockerignore").read_text().split() if line[0] == "!"}
    # Bytecode only speeds up the start, and compiling it is most of the install's time.
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PIP_COMPILE": "false",
    }
    folder = root
    for instruction, rest in steps:
        if instruction == "WORKDIR":
            folder = root / rest.lstrip("/")
            folder.mkdir(parents=True)
        elif instruction == "COPY":
            *sources, target = rest.split()
            assert set(sources) <= sent, ".dockerignore keeps these out of the build"
            for source in (REPOSITORY / name for name in sources):
                (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / target)
        else:
            assert instruction == "RUN"
            subprocess.run(rest.replace("/opt/", f"{root}/opt/"), shell=True, cwd=folder, env=env, check=True)
    shutil.rmtree(folder)


async def test_install_steps_give_a_working_entry_point(tmp_path):
    build, final = stages()
    run_build_stage(build, tmp_path)

    image = dict(final)
    assert image["COPY"] == "--from=build /opt/cardledger /opt/cardledger"
    env = dict(pair.split("=", 1) for pair in image["ENV"].split())
    env["PATH"] = env["PATH"].replace(":$PATH", "").replace("/opt/", f"{tmp_path}/opt/")
    address = f"{LOOPBACK}:{free_port()}"
    command = [*json.loads(image["ENTRYPOINT"]), *json.loads(image["CMD"]), "--demo", f"--listen={address}"]
    service = Process(command, tmp_path / "image.log", env=env).start()

    async def is_ready() -> bool:
        service.require_running()
        try:
            async with aiohttp.request("GET", f"http://{address}/readyz") as response:
                return response.ok
        except aiohttp.ClientError:
            return False

    try:
        await eventually(is_ready, timeout=120)
    finally:
        assert service.terminate() == 0


def test_chart_runs_the_images_entry_point_as_the_images_user():
    image, pod = dict(stages()[-1]), render().pod
    assert image["USER"] == "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])
    assert pod["containers"][0]["command"][:1] == json.loads(image["ENTRYPOINT"])


def test_every_dependency_is_pinned():
    lines = (REPOSITORY / "requirements.txt").read_text().splitlines()
    assert [line for line in lines if "==" not in line.partition(";")[0]] == []
