"""Reading app settings in an activity of your own."""

from headrace.core.settings import flag
from headrace.http.app_settings import Setting, setting

__all__ = ["Setting", "flag", "setting"]
