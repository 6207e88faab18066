"""The top level of the settings, with the tables for the daemon's store and listener."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, SecretStr, field_validator, model_validator

from loopwarden.locations import default_state_dir, user_and_machine
from loopwarden.model.limits import Limits
from loopwarden.model.names import Identity
from loopwarden.model.policy import Policy
from loopwarden.settings.features import (
    AgentSettings,
    EscalationSettings,
    NotifySettings,
    PriceSettings,
    TriageSettings,
    WatchSettings,
)
from loopwarden.settings.schedules import ScheduleSettings
from loopwarden.settings.section import Duration, Logins, PartName, PathSetting, Section
from loopwarden.settings.sinks import SinkSettings
from loopwarden.settings.webhooks import WebhookSettings
from loopwarden.store.protocol import Store

if TYPE_CHECKING:
    from loopwarden.store.opening import Failover

DAY = 86400.0


class RedisSettings(Section):
    url: SecretStr | None = None
    """A `redis://`, `rediss://` or `unix://` address. Without it, the store is SQLite."""
    prefix: str = Field("loopwarden", pattern=r"^[\w.:{}-]+$")
    """What every key and stream starts with."""
    guest: bool = False
    """For a person's daemon on a team's Redis: leave the event stream, deadlines and trimming to the team."""
    sentinels: list[str] = []
    """Each Sentinel's `HOST:PORT`."""
    sentinel_username: str | None = None
    """The Sentinels' own ACL user."""
    sentinel_password: SecretStr | None = None
    """The Sentinels' own password."""
    wait_replicas: NonNegativeInt = 0
    """How many replicas must confirm an event before it is accepted."""

    @field_validator("url")
    @classmethod
    def _has_a_redis_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("it must start with redis://, rediss:// or unix://")
        return url

    @field_validator("sentinels")
    @classmethod
    def _are_addresses(cls, sentinels: list[str]) -> list[str]:
        # The error leaves a URL out, since it may hold a password.
        if any("@" in each or "/" in each for each in sentinels):
            raise ValueError("write each as HOST:PORT, not as a URL; a password goes in `sentinel_password`")
        for each in sentinels:
            split_address(each)
        return sentinels

    @model_validator(mode="after")
    def _failover_has_what_it_needs(self) -> Self:
        if self.sentinels and (not self.url or self.url.get_secret_value().startswith("unix:")):
            raise ValueError("`sentinels` needs a `url` that names the primary, such as redis://mymaster/0")
        if (self.sentinel_username or self.sentinel_password) and not self.sentinels:
            raise ValueError("`sentinel_username` and `sentinel_password` need `sentinels`")
        if self.wait_replicas and not self.url:
            raise ValueError("`wait_replicas` needs a `url`")
        return self

    def failover(self) -> "Failover":
        from loopwarden.store.opening import Failover

        password = self.sentinel_password.get_secret_value() if self.sentinel_password else None
        addresses = [split_address(each) for each in self.sentinels]
        return Failover(addresses, self.sentinel_username, password, self.wait_replicas)


class HttpSettings(Section):
    listen: str | None = None
    """The `HOST:PORT` to serve on, besides the unix socket."""
    token: SecretStr | None = None
    """The bearer token for TCP. By default, one is generated in `state_dir`."""
    agent_token: SecretStr | None = None
    """A token for agents, which cannot give a person's commands."""
    max_rate: PositiveInt = 5000
    """The most requests a second from one address."""
    max_backlog: PositiveInt = 100_000
    """The most deliveries or events that may wait to be judged."""

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str | None) -> str | None:
        if listen is not None:
            split_address(listen)
        return listen

    @model_validator(mode="after")
    def _agents_have_their_own_token(self) -> Self:
        if self.agent_token is not None and not self.agent_token.get_secret_value().strip():
            raise ValueError("`agent_token` is empty")
        if self.agent_token is not None and self.agent_token == self.token:
            raise ValueError("`agent_token` must differ from `token`")
        return self


def split_address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise ValueError(f"{listen!r} is not HOST:PORT, such as 127.0.0.1:8377")
    return host.strip("[]"), int(port)


def local_address(listen: str) -> str:
    """The ``HOST:PORT`` at which this machine reaches a listener. A wildcard host becomes loopback."""
    host, port = split_address(listen)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class RetentionSettings(Section):
    loops: Duration = 30 * DAY
    """How long an idle loop, its reports and its snapshots are kept."""
    history: PositiveInt = 500
    """Events kept in each loop's history."""
    outcomes: PositiveInt = 100_000
    """Entries kept on the outcome stream."""
    notices: PositiveInt = 10_000
    """Entries kept on the notice stream."""
    ids: Duration = 7 * DAY
    """How long an event's id is remembered, to spot duplicates."""


class Settings(Section):
    state_dir: PathSetting = Field(default_factory=default_state_dir)
    """The private folder for the socket, the SQLite store and reports."""
    mode: Literal["enforce", "observe"] = "enforce"
    """`observe` judges and notifies, but denies nothing."""
    autostart: bool = True
    """Whether a command that needs the daemon starts it."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug`, `info`, `warning` or `error`."""
    owner: Logins = ()
    """Your forge login, or a list of logins. By default, your user name."""
    redis: RedisSettings = RedisSettings()
    http: HttpSettings = HttpSettings()
    retention: RetentionSettings = RetentionSettings()
    rules: Limits = Limits()
    triage: TriageSettings = TriageSettings()
    agents: AgentSettings = AgentSettings()
    escalation: EscalationSettings = EscalationSettings()
    notify: NotifySettings = NotifySettings()
    watch: list[WatchSettings] = []
    webhooks: dict[PartName, WebhookSettings] = {}
    schedules: dict[PartName, ScheduleSettings] = {}
    sinks: dict[PartName, SinkSettings] = {}
    prices: dict[str, PriceSettings] = {}

    @model_validator(mode="after")
    def _schedules_name_their_sinks(self) -> Self:
        for name, schedule in self.schedules.items():
            if schedule.sink and schedule.sink not in self.sinks:
                raise ValueError(f"schedules.{name}.sink: no sink is named {schedule.sink!r}")
        return self

    @property
    def me(self) -> Identity:
        return Identity(*user_and_machine(), self.owner, self.redis.guest)

    def policy(self) -> Policy:
        """The part of a decision's policy that is the same in a daemon and in a replay."""
        prices = {model: each.as_price() for model, each in self.prices.items()}
        return Policy(self.rules, self.mode == "enforce", prices=prices, retention=self.retention.loops)

    @property
    def reports_dir(self) -> Path:
        return self.state_dir / "reports"

    def open_store(self) -> Store:
        from loopwarden.store.opening import open_store

        url = self.redis.url.get_secret_value() if self.redis.url else None
        return open_store(self.state_dir, url, self.redis.prefix, self.redis.failover())


def reaches_a_person(settings: Settings, kind: str = "escalate") -> bool:
    """Whether any sink would bring a notice of this kind to a person's attention."""
    sinks = settings.sinks.values()
    return any(sink.notifies_a_person and (sink.kinds is None or kind in sink.kinds) for sink in sinks)
