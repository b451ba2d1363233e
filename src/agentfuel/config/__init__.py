"""Read the configuration. A flag beats an `AGENTFUEL_*` variable, which beats the file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from agentfuel.config.schema import SETTINGS, read_config
from agentfuel.config.text import read_yaml
from agentfuel.data.errors import ConfigError
from agentfuel.data.settings import Config

_PATHS = ("ledger", "token_file", "tls_cert", "tls_key")
_FILE_ONLY = ("backends", "prices", "budgets")


def load_config(source: str | Path | Mapping[str, Any] | Config | None = None, **flags: object) -> Config:
    """Check a configuration and fill in its defaults.

    Args:
        source: A YAML file's path or its content as a mapping. By default, the file named by AGENTFUEL_CONFIG, if any.
            A `Config` counts as loaded already, so only the flags change it.
        flags: Settings that win over all others. None is as good as left out.

    Raises:
        ConfigError: It names the key, its value and the fix.
    """
    chosen = {key: SETTINGS[key](value, f"--{key}") for key, value in flags.items() if value is not None}
    if isinstance(source, Config):
        return msgspec.structs.replace(source, **chosen)
    for key, read in SETTINGS.items():
        variable = f"AGENTFUEL_{key.upper()}"
        if key not in (*chosen, *_FILE_ONLY) and os.environ.get(variable):
            chosen[key] = read(os.environ[variable], variable)
    if source is None:
        source = os.environ.get("AGENTFUEL_CONFIG") or {}
    if isinstance(source, Mapping):
        return read_config(source, chosen)
    path = Path(source).expanduser()
    try:
        written = read_yaml(path)
        config = read_config(written, chosen)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    # A path in the file is taken from the file's folder, so that every command finds the same ledger.
    paths = {key: getattr(config, key) for key in _PATHS if key not in chosen and written and written.get(key)}
    beside = {key: str(path.parent / Path(value).expanduser()) for key, value in paths.items() if ":" not in value}
    return msgspec.structs.replace(config, **beside)
