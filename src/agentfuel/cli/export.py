"""`agentfuel export`: write the dashboards, the alert rules and their runbook."""

import json
import re
from pathlib import Path

import click

_PACKAGE = Path(__file__).parents[1]
_RUNBOOK = "docs/alerts.md"
_FILES = {
    "dashboards/cost.json": "grafana/dashboards/cost.json",
    "dashboards/context.json": "grafana/dashboards/context.json",
    "rules.yml": "deploy/prometheus/rules.yml",
    "alerts.md": _RUNBOOK,
}


def _shipped(path: str) -> str:
    # A wheel holds copies (see force-include in pyproject.toml). An editable install reads the checkout's own.
    root = _PACKAGE / "shipped"
    return ((root if root.is_dir() else _PACKAGE.parents[1]) / path).read_text("utf-8")


@click.command("export")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--runbook-url", default="alerts.md", metavar="URL", help="Where you publish alerts.md, for the alerts' links."
)
@click.option("--force", is_flag=True, help="Replace files that differ from these.")
def command(directory: Path, runbook_url: str, force: bool) -> None:
    """Write the Grafana dashboards, the Prometheus rules and their runbook to DIRECTORY."""
    texts = {directory / name: _shipped(source) for name, source in _FILES.items()}
    rules = directory / "rules.yml"
    # A JSON string is a quoted YAML one.
    texts[rules] = re.sub(f"{_RUNBOOK}(#\\w+)", lambda link: json.dumps(runbook_url + link[1]), texts[rules])
    try:
        edited = [str(path) for path, text in texts.items() if path.exists() and path.read_bytes() != text.encode()]
        if edited and not force:
            raise click.ClickException(f"Nothing was written, to keep {', '.join(edited)}. Pass --force to replace.")
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
            click.echo(path)
    except OSError as error:
        raise click.ClickException(f"Cannot write {error.filename}: {error.strerror}") from error
