"""The package, built and installed away from the checkout with only its declared dependencies."""

import shutil
import subprocess
import sys
import venv

from dev.binaries import REPOSITORY
from dev.objects import gpu_pod, node
from dev.service import Service
from extender.cli.main import app
from tests.simulation.commands import arm_flags, dump_flag, trace_flags


def pip(*arguments):
    done = subprocess.run([sys.executable, "-m", "pip", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def installed_from_git(folder):
    """From a repository of the working files, so that what is not committed yet counts too."""
    source = folder / "repository"
    shutil.copytree(REPOSITORY / "extender", source / "extender")
    for name in (".gitignore", "pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    pip("install", "--no-deps", "--no-compile", "--target", folder / "from-git", f"git+{source.as_uri()}")
    return folder / "from-git"


def package_in(folder):
    files = [*folder.glob("extender/**/*.*"), *folder.glob("cardledger-*/[Me]*")]
    return {each.relative_to(folder): each.read_bytes() for each in files}


async def test_an_installed_wheel_schedules_a_pod_and_runs_each_command(start, tmp_path):
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY)
    (wheel,) = tmp_path.glob("cardledger-*.whl")
    venv.create(tmp_path / "venv", symlinks=True)
    python, command = tmp_path / "venv/bin/python", str(tmp_path / "venv/bin/cardledger")
    pip("--python", python, "install", "--no-compile", "--constraint", REPOSITORY / "requirements.txt", wheel)
    # The same code, data, requirements and entry point, so what follows holds for both.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert package_in(installed_from_git(tmp_path)) == package_in(packages) != {}

    cluster = await start(node("n1", 16000), command=[command])
    (web,) = await cluster.run(gpu_pod("web", 4000))
    assert cluster.kubelet.env(web)["CUDA_DEVICE_MEMORY_LIMIT_0"] == "4000m"

    demo = Service(tmp_path, None, name="demo", command=[command], flags=["--demo"])
    try:
        await demo.start()
        assert any(each["cards"] for each in (await demo.nodes()).values())
        assert "<title>cardledger" in await demo.get("/")
        trace = trace_flags(tmp_path, ["n1,64000,262144,2,T4"], ["a,1000,1024,1,500,,0,10"])
        dump = dump_flag(tmp_path, node("n1", 16000), gpu_pod("p", 4000))
        commands = (
            ["--version"],
            ["scheduler-config", f"--url={demo.url}"],
            ["explain", "research/sweep", f"--url={demo.url}"],
            *([each, f"--url={demo.url}"] for each in ("top", "plan", "settings", "teams", "usage")),
            ["check", dump],
            ["replay", *trace],
            ["simulate", *trace, "--html=waits.html"],
            ["ab", *arm_flags(tmp_path, {}, {}), dump, "--fill", "--html=report.html"],
        )
        offered = {each.callback.__name__.replace("_", "-") for each in app.registered_commands}
        assert {words[0] for words in commands} == offered - {"serve", "dashboard"} | {"--version"}
        for words in commands:
            assert subprocess.check_output([command, *words], cwd=tmp_path)
    finally:
        demo.kill()
