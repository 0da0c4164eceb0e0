"""Tell someone what happened."""

from collections.abc import Mapping

from headrace.core.current_step import current_step
from headrace.core.effects import Effect, note_effect
from headrace.engine.authoring.activity import built_in_activity
from notifications.message import Message, Sent


@built_in_activity()
def notify(
    receiver: str,
    subject: str,
    message: str,
    *,
    connection: str = "notify",
    template: str = "default",
    values: Mapping[str, object] | None = None,
) -> Sent:
    """Send a message by Logic App, email, Teams or Slack, as the setting `connection` decides.

    A connection such as `notify_failure` falls back to `notify`, and locally to the outbox folder.
    `template` names the message's shape, and `values` fills that template's own placeholders.

    Example:
        await notify("ops@example.com", "Orders loaded", "All 120 rows are in.")
    """
    from notifications.delivery import deliver

    note_effect(Effect("send"))
    return deliver(Message(receiver, subject, message, current_step(), template, values or {}), connection)
