"""App settings whose values may be Key Vault references, which only this layer can resolve."""

from dataclasses import dataclass

from headrace.core.redaction import keep_secret
from headrace.core.settings import missing_setting, plain_setting

_KEY_VAULT_REFERENCE = "@Microsoft.KeyVault("


@dataclass(frozen=True)
class Setting:
    """Stands for the value of the app setting `name` in a step's arguments, so only the name is stored.

    A step fails with the code SettingMissing if it is not set.

    Example:
        await web(Setting("REPORT_URL"), headers={"x-functions-key": Setting("REPORT_KEY")})
    """

    name: str

    def read(self) -> str:
        """The value, for use inside an activity. From here on it is masked in errors."""
        value = setting(self.name)
        if value is None:
            raise missing_setting(self.name)
        keep_secret(value)
        return value


def setting(name: str) -> str | None:
    """The setting's value, or None when it is absent or empty."""
    value = plain_setting(name)
    if value and value.startswith(_KEY_VAULT_REFERENCE):
        # Azure replaces these references before the app starts; elsewhere that falls to us.
        from headrace.http.key_vault import resolve_reference

        return resolve_reference(name, value)
    return value
