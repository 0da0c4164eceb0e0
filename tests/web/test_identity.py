import os
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from azure.core.exceptions import ClientAuthenticationError, ServiceRequestError
from azure.identity import ClientSecretCredential, DefaultAzureCredential, ManagedIdentityCredential

from headrace.core.errors import Fail, Transient
from headrace.core.redaction import redact
from headrace.http import identity, key_vault
from headrace.http.app_settings import setting
from headrace.http.key_vault import KeyVaultSecret, read_secret
from tests.support.receiver import Reply


@pytest.fixture(autouse=True)
def nothing_remembered():
    yield
    identity._own_identity.cache_clear()
    key_vault._cache.clear()


def test_settings_choose_the_credential():
    assert type(identity.credential("lake")) is DefaultAzureCredential
    assert identity.credential("lake") is identity.app_identity()
    os.environ["LAKE__CREDENTIAL"] = "ManagedIdentity"
    assert type(identity.credential("lake")) is ManagedIdentityCredential
    os.environ.update(crm__tenantId="tenant", crm__clientId="client", crm__clientSecret="s3cret")
    assert type(identity.credential("crm")) is ClientSecretCredential
    os.environ["WEBSITE_SITE_NAME"] = "app"
    assert type(identity.app_identity()) is ManagedIdentityCredential


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"lake__credential": "password"}, "can only be 'managedidentity'"),
        ({"lake__clientSecret": "s3cret"}, "'lake__tenantId' is not set"),
        ({"lake__clientSecret": "s3cret", "lake__tenantId": "a/b", "lake__clientId": "c"}, "not valid"),
        ({"HEADRACE_OFFLINE": "1"}, "offline"),
    ],
)
def test_settings_that_name_no_identity(values, words):
    os.environ.update(values)
    with pytest.raises(Fail, match=words):
        identity.credential("lake")


def test_a_user_assigned_identity_gets_its_token_from_the_platform(receiver):
    os.environ.update(WEBSITE_SITE_NAME="app", IDENTITY_ENDPOINT=receiver.url, lake__clientId="client-7")
    receiver.answer = lambda _: Reply(
        200, {"access_token": "platform-token", "expires_on": int(time.time()) + 3600}
    )
    assert identity.access_token(identity.credential("lake"), "https://storage.azure.com") == "platform-token"
    query = parse_qs(urlsplit(receiver.requests[0].path).query)
    assert (query["client_id"], query["resource"]) == (["client-7"], ["https://storage.azure.com"])
    assert redact("got platform-token") == "got ***"


def test_a_token_is_reused_until_it_nears_its_end(entra):
    assert {identity.access_token(entra, "api://a") for _ in range(3)} == {"entra-token-1"}
    entra.lifetime = 60
    assert [identity.access_token(entra, "api://b") for _ in range(2)] == ["entra-token-2", "entra-token-3"]


@pytest.mark.parametrize(("cause", "kind"), [(None, Fail), (ServiceRequestError("down"), Transient)])
def test_a_failed_sign_in_says_why(cause, kind):
    class Refusing:
        def get_token(self, *_):
            raise ClientAuthenticationError("no account") from cause

    with pytest.raises(Fail, match=r"api://a/\.default: no account") as raised:
        identity.access_token(Refusing(), "api://a")
    assert type(raised.value) is kind


def test_a_secret_is_read_once_for_a_while_and_then_masked(receiver, entra, monkeypatch):
    receiver.answer = lambda _: Reply(200, {"value": f"vault-value-{len(receiver.requests)}"})
    assert read_secret(receiver.url, "db") == KeyVaultSecret("db", receiver.url).read() == "vault-value-1"
    assert redact("it is vault-value-1") == "it is ***"
    [sent] = receiver.requests
    assert (sent.path, sent.headers["Authorization"]) == (
        "/secrets/db/?api-version=7.4",
        "Bearer entra-token-1",
    )
    assert entra.scopes == ["https://vault.azure.net/.default"]
    monkeypatch.setattr(key_vault, "KEEP_SECONDS", 0)
    assert [read_secret(receiver.url, "rotated") for _ in range(2)] == ["vault-value-2", "vault-value-3"]


@pytest.mark.parametrize(
    ("reference", "path"),
    [
        ("SecretUri={}/secrets/db", "/secrets/db/?"),
        ("secreturi={}/secrets/db/", "/secrets/db/?"),
        ("SecretUri={}/secrets/db/ec96f0", "/secrets/db/ec96f0?"),
        ("VaultName={}; SecretName=db; SecretVersion=ec96f0", "/secrets/db/ec96f0?"),
    ],
)
def test_a_setting_can_be_a_reference(receiver, entra, reference, path):
    receiver.answer = lambda _: Reply(200, {"value": "from-the-vault"})
    os.environ["DB"] = f"@Microsoft.KeyVault({reference.format(receiver.url)})"
    assert setting("DB") == "from-the-vault"
    assert receiver.requests[0].path.startswith(path)


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (Reply(403, {"error": "Forbidden"}), Fail, "Key Vault Secrets User"),
        (Reply(429, b"", {"Retry-After": "3"}), Transient, "429"),
        (Reply(200, b"<html>"), Fail, "holds no value"),
    ],
)
def test_a_refusal_names_the_setting_and_the_secret(receiver, entra, reply, kind, words):
    receiver.answer = lambda _: reply
    os.environ["DB"] = f"@Microsoft.KeyVault(SecretUri={receiver.url}/secrets/db)"
    with pytest.raises(Fail, match=f"setting 'DB'.*secret 'db'.*{words}") as raised:
        setting("DB")
    assert type(raised.value) is kind


def test_what_names_no_secret_is_refused(receiver, entra):
    os.environ["DB"] = "@Microsoft.KeyVault(VaultName=v)"
    with pytest.raises(Fail, match="not a valid Key Vault reference"):
        setting("DB")
    with pytest.raises(Fail, match="cannot name a Key Vault secret"):
        read_secret(receiver.url, "../keys/signing")
    assert entra.scopes == []


def test_a_vault_token_is_only_for_a_vault():
    assert key_vault._resource("https://My-Vault.vault.azure.cn/") == "https://vault.azure.cn"
    for url in ("https://v.vault.azure.net.invalid", "http://v.vault.azure.net", "https://v.invalid"):
        with pytest.raises(Fail, match="not a vault's URL"):
            key_vault._resource(url)
