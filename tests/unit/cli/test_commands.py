"""`serve` and `scheduler-config`: what they print, and one line for each way that they fail."""

import json
import logging
import socket
import subprocess
import sys

import pytest
import yaml

from dev.processes import LOOPBACK, free_port
from dev.service import CARDLEDGER
from extender.cli.main import main

URL = "--url=http://127.0.0.1:8888"
ANY_PORT = f"{LOOPBACK}:0"
SERVE = ("serve", f"--listen={ANY_PORT}")
DEMO = (*SERVE, "--demo")
WEBHOOK = (*DEMO, f"--webhook-listen={ANY_PORT}")
FILES = {
    "misspelt.yaml": b"nodePolcy: spread",
    "wrong.yaml": b"timeouts: {bind: 1m}",
    "broken.yaml": b"a: [\nb: }",
    "binary.yaml": b"\xff\x00\xfe",
    "list.yaml": b"- a",
    "empty.yaml": b"",
    "tls/tls.crt": b"not a certificate",
    "tls/tls.key": b"not a key",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, among FILES and out of reach of any real cluster."""
    (tmp_path / "tls").mkdir()
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "usual-kubeconfig")
    for name in ("KUBERNETES_SERVICE_HOST", "GPU_LIMITS", "GPU_REQUESTS"):
        monkeypatch.delenv(name, raising=False)
    # `serve` sets up logging for the whole process.
    monkeypatch.setattr(logging.root, "handlers", [])
    level = logging.root.level

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["cardledger", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        output, errors = capsys.readouterr()
        code = ended.value.code
        return (1, output, f"{errors}{code}\n") if isinstance(code, str) else (code or 0, output, errors)

    yield run_command
    logging.root.setLevel(level)


def one_line(status, output, errors):
    assert status != 0
    assert output == ""
    (line,) = errors.splitlines()
    assert line.startswith("cardledger: ")
    return line


def write_kubeconfig(path, **cluster):
    content = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    path.write_text(json.dumps(content))
    return f"--kubeconfig={path}"


@pytest.mark.parametrize("command", [DEMO, ("scheduler-config", URL)], ids=lambda words: words[0])
@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("missing.yaml", "No such file"),
        ("tls", "Is a directory"),
        ("misspelt.yaml", "did you mean nodePolicy?"),
        ("wrong.yaml", "timeouts.bind is '1m'"),
        ("broken.yaml", "line 2"),
        ("binary.yaml", "save the file as UTF-8 text"),
        ("list.yaml", "key: value"),
    ],
)
def test_a_bad_settings_file(run, command, file, cause):
    line = one_line(*run(*command, f"--config={file}"))
    assert file in line
    assert cause in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (SERVE, "usual-kubeconfig: no such file; give --kubeconfig, --cluster or --demo"),
        ((*SERVE, "--kubeconfig=missing"), "kubeconfig missing: no such file"),
        *(
            ((*SERVE, f"--kubeconfig={file}"), f"kubeconfig {file} cannot be used")
            for file in ("tls", "broken.yaml", "binary.yaml", "list.yaml", "empty.yaml", "wrong.yaml")
        ),
        ((*SERVE, "--cluster=missing"), "cannot read missing: No such file"),
        ((*SERVE, "--cluster=empty.yaml"), "empty.yaml: it has no Node"),
        ((*SERVE, "--cluster=two\nlines"), "No such file"),
        ((*DEMO, "--cluster=empty.yaml"), "only one of"),
        ((*DEMO, "--listen=8888"), "write HOST:PORT"),
        ((*DEMO, "--status-listen=127.0.0.1:70000"), "--status-listen is '127.0.0.1:70000'"),
        ((*DEMO, "--leader-lease=name"), "write NAMESPACE/NAME"),
        ((*DEMO, "--shadow", "--leader-lease=a/b"), "a shadow writes nothing"),
        ((*DEMO, "--webhook-cert-dir=tls"), "need --webhook-listen"),
        (WEBHOOK, "needs --webhook-cert-dir"),
        ((*WEBHOOK, "--webhook-secret=a/b"), "with --webhook-configuration"),
        ((*WEBHOOK, "--webhook-cert-dir=missing"), "missing/tls.crt: No such file"),
        ((*WEBHOOK, "--webhook-cert-dir=tls"), "not a PEM certificate"),
        ((*DEMO, "--lissen=x"), "--lissen"),
        (("scheduler-config",), "--url"),
        (("scheduler-config", "--url=127.0.0.1:8888"), "write it like http://"),
        (("scheduler-config", "--url=http://127.0.0.1:port"), "write it like http://"),
        (("scheduler-config", URL, "--kubeconfig=missing"), "cannot read missing: No such file"),
    ],
    ids=lambda value: value[-1] if isinstance(value, tuple) else "",
)
def test_a_bad_flag_or_file(run, arguments, cause):
    assert cause in one_line(*run(*arguments))


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"GPU_LIMITS": "2"}, "write nvidia.com/gpu=N"),
        ({"GPU_REQUESTS": "nvidia.com/gpu=1"}, "GPU_LIMITS is unset: Kubernetes rejects"),
        ({"GPU_REQUESTS": "", "GPU_LIMITS": "nvidia.com/gpu=1"}, "Kubernetes rejects"),
    ],
)
def test_a_bad_environment(run, monkeypatch, environment, cause):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert cause in one_line(*run(*DEMO))


@pytest.fixture
def busy():
    with socket.create_server((LOOPBACK, 0)) as taken:
        yield f"{LOOPBACK}:{taken.getsockname()[1]}"


@pytest.mark.parametrize(
    "flags",
    [
        ("--listen",),
        ("--status-listen",),
        ("--webhook-secret=a/b", "--webhook-configuration=c", "--webhook-listen"),
    ],
)
def test_a_busy_port(run, busy, flags):
    assert one_line(*run(*DEMO, *flags, busy)).endswith(f"cannot listen on {busy}: Address already in use")


def test_the_installed_program_fails_the_same_way(busy):
    done = subprocess.run(
        [*CARDLEDGER, *DEMO, f"--listen={busy}"], capture_output=True, text=True, check=False
    )
    assert "Address already in use" in one_line(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize("flags", [(), ("--leader-lease=a/b",)])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_unreachable_api_server(run, tmp_path, monkeypatch, scheme, flags):
    monkeypatch.setattr("extender.runtime.follower._START_PATIENCE_SECONDS", 0)
    server = f"{scheme}://{LOOPBACK}:{free_port()}"
    line = one_line(*run(*SERVE, *flags, write_kubeconfig(tmp_path / "kubeconfig", server=server)))
    assert f"no answer from the API server at {server}" in line


@pytest.mark.parametrize("authority", ["missing", "tls/tls.crt"])
def test_an_unusable_certificate_authority(run, tmp_path, authority):
    cluster = {"server": f"https://{LOOPBACK}:{free_port()}", "certificate-authority": authority}
    assert "cannot be used" in one_line(*run(*SERVE, write_kubeconfig(tmp_path / "kubeconfig", **cluster)))


def test_no_arguments_list_the_commands(run):
    status, output, _ = run()
    assert status == 0
    assert "serve" in output and "scheduler-config" in output


def test_the_profile_follows_the_settings_and_flags(run, tmp_path):
    settings = {"schedulerName": "a", "extraSchedulerNames": ["b", "a"], "timeouts": {"bind": 7.5}}
    (tmp_path / "settings.yaml").write_text(json.dumps(settings))
    flags = ["--config=settings.yaml", "--kubeconfig=empty.yaml", "--lease-namespace=ours"]
    status, output, errors = run("scheduler-config", f"{URL}/", *flags)
    assert (status, errors) == (0, "")
    printed = yaml.safe_load(output)
    assert [profile["schedulerName"] for profile in printed["profiles"]] == ["a", "b", "a.shares"]
    assert printed["leaderElection"] == {
        "leaderElect": True,
        "resourceName": "a",
        "resourceNamespace": "ours",
    }
    assert printed["clientConnection"]["kubeconfig"] == str(tmp_path / "empty.yaml")
    (extender,) = printed["extenders"]
    assert (extender["urlPrefix"], extender["httpTimeout"]) == ("http://127.0.0.1:8888", "8s")
    assert (extender["nodeCacheCapable"], extender["ignorable"]) == (True, False)
    assert "managedResources" not in extender
