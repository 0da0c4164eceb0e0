"""Addresses of this app, for messages that lead back to it."""

from urllib.parse import quote

from headrace.core.settings import on_azure
from headrace.http.app_settings import setting


def app_url() -> str:
    """The app's base URL. HEADRACE_URL is for a custom domain, a gateway or another local port."""
    address = setting("HEADRACE_URL") or setting("WEBSITE_HOSTNAME") or "localhost:7071"
    if "://" not in address:
        address = f"{'https' if on_azure() else 'http'}://{address}"
    return address.rstrip("/")


def run_url(run_id: str) -> str:
    """The run's page in the monitor."""
    return f"{app_url()}/api/monitor#/runs/{quote(run_id, safe='')}"
