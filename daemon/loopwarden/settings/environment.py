"""Reads the settings that are given as environment variables."""

from typing import Any

from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from loopwarden.errors import BadSettings
from loopwarden.settings.root import Settings
from loopwarden.settings.section import NOT_JSON


class _FromEnvironment(Settings, BaseSettings):
    model_config = SettingsConfigDict(env_nested_delimiter="__", env_ignore_empty=True)


class _Variables(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        is_plain = field and NOT_JSON in field.metadata
        return value if is_plain else super().decode_complex_value(field_name, field, value)


def read_environment(prefix: str) -> dict[str, Any]:
    try:
        return _Variables(_FromEnvironment, env_prefix=prefix)()
    except SettingsError as error:
        raise BadSettings(f"a {prefix} variable is not valid JSON: {error}") from None
