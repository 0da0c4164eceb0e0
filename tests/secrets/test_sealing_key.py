import os
import shutil
import subprocess
import sys
import uuid

import pytest

from headrace import Fail, Transient
from headrace.engine.values import sealing_keys
from headrace.engine.values.sealing import seal, unseal
from headrace.http.identity import use_credential
from headrace.state import state
from headrace.testing import Kit
from tests.support.hosts import open_host, write_pipelines
from tests.support.receiver import Reply
from tests.web.conftest import FakeCredential

PIPELINE = """
    from headrace import Secret, pipeline

    @pipeline
    async def p(run, token: Secret):
        return [token, "in the open"]
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user who has no key yet."""
    monkeypatch.delenv(sealing_keys.FILE_SETTING)
    for name in ("XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path / "home"


def output_in(project, run_id):
    with open_host(project) as host:
        return host.show(run_id)["output"]


def sealed_run(project):
    write_pipelines(project, p=PIPELINE)
    with open_host(project) as host:
        return host.run("p", {"token": "hunter2"})["runId"]


def test_a_copy_of_the_project_opens_only_with_the_users_key(project, home, tmp_path, monkeypatch):
    run_id = sealed_run(project)
    assert output_in(shutil.copytree(project, tmp_path / "moved"), run_id) == ["***", "in the open"]
    monkeypatch.setenv("HOME", str(tmp_path / "stranger"))
    refusal = output_in(shutil.copytree(project, tmp_path / "taken"), run_id)["omitted"]
    assert "sealing.key or HEADRACE_SEALING_KEY has changed or is gone" in refusal
    assert not (tmp_path / "stranger").exists()
    monkeypatch.setenv(sealing_keys.KEY_SETTING, (home / ".config/headrace/sealing.key").read_text().strip())
    assert output_in(tmp_path / "taken", run_id) == ["***", "in the open"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes.")
def test_processes_that_race_agree_on_one_private_key(home):
    script = "from headrace.engine.values.sealing import seal; input(); print(seal('text', 'group'))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racing = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(4)]
    for process in racing:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert {process.communicate()[0].decode().strip() for process in racing} == {seal("text", "group")}
    (key,) = (home / ".config/headrace").iterdir()
    assert (key.stat().st_mode & 0o777, key.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_without_a_home_to_write_in_the_key_is_beside_the_hub_and_not_in_it(project, home, caplog):
    home.write_text("Not a folder, which stops root too.")
    assert unseal(seal("text", "group"), "group") == "text"
    assert (project / ".headrace/sealing.key").exists()
    assert state().get_blob("keys/sealing") is None
    assert "Set HEADRACE_SEALING_KEY_FILE or HEADRACE_SEALING_KEY" in caplog.text


@pytest.mark.parametrize(("path", "words"), [("empty", "is empty"), ("empty/key", "cannot be kept in")])
def test_a_chosen_key_file_that_is_unusable_is_refused(project, monkeypatch, path, words):
    (project / "empty").touch()
    monkeypatch.setenv(sealing_keys.FILE_SETTING, path)
    with pytest.raises(Fail, match=words):
        seal("text", "group")


def test_a_key_in_the_hub_opens_what_it_sealed_and_seals_nothing_new(monkeypatch):
    state().add_blob("keys/sealing", b"the stored key")
    with monkeypatch.context() as patch:
        patch.setenv(sealing_keys.KEY_SETTING, "the stored key")
        old = seal("text", "group")
    assert seal("text", "group") != old
    assert unseal(old, "group") == "text"


def test_machines_that_share_a_store_share_its_key_and_are_warned(azurite, home, caplog):
    name = uuid.uuid4().hex
    os.environ.update(HEADRACE_STATE="kept", HEADRACE_STATE_NAME=name, kept=azurite.connection_string)
    old = seal("text", "group")
    assert (home.exists(), "kept in the same store" in caplog.text) == (False, True)
    os.environ[sealing_keys.KEY_SETTING] = "set later"
    assert (seal("text", "group") != old, unseal(old, "group")) == (True, "text")


def test_on_azure_a_vault_that_refuses_is_waited_for(receiver, monkeypatch):
    monkeypatch.setenv("WEBSITE_SITE_NAME", "app")
    monkeypatch.setenv(sealing_keys.KEY_SETTING, f"@Microsoft.KeyVault(SecretUri={receiver.url}/secrets/k)")
    receiver.answer = lambda _: Reply(403, {})
    with use_credential(FakeCredential()), pytest.raises(Transient, match="Key Vault Secrets User"):
        seal("text", "group")


def test_the_kit_makes_no_key(project, home, tmp_path):
    write_pipelines(project, p=PIPELINE)
    assert Kit(project, tmp_path / "scratch").run("p", {"token": "hunter2"}).output[0] == "hunter2"
    assert not home.exists()


def test_a_key_that_another_thread_finds_first_is_still_tried(monkeypatch):
    def found_meanwhile():
        sealing_keys._found(sealing_keys._situation()).append(b"key")
        yield b"key"

    monkeypatch.setattr(sealing_keys, "_read_all", found_meanwhile)
    assert b"key" in sealing_keys.existing()
