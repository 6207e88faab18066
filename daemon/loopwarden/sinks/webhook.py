"""POSTs each message as JSON, signed as Standard Webhooks describes."""

from datetime import UTC, datetime
from functools import cached_property

from loopwarden.settings.sinks import WebhookSinkSettings, signing_key
from loopwarden.sinks.calling import Address
from loopwarden.sinks.protocol import Message, Sink
from loopwarden.sinks.wording import as_json, id_of


class WebhookSink(Sink[WebhookSinkSettings]):
    @cached_property
    def _address(self) -> Address:
        return Address(self.settings.url)

    async def send(self, message: Message) -> None:
        body, message_id, now = as_json(message), id_of(message), datetime.now(UTC)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self.settings.secret is not None:
            from standardwebhooks import Webhook

            signer = Webhook(signing_key(self.settings.secret))
            headers["webhook-signature"] = signer.sign(message_id, now, body.decode())
        await self._address.call("POST", body, headers)

    async def close(self) -> None:
        await self._address.close()
