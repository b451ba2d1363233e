"""The manual's Python examples run, and its links lead somewhere."""

import re

import pytest
from support.programs import ROOT, run_python
from support.servers import sidecar

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": source
    for page in PAGES
    for number, source in enumerate(re.findall(r"(?<!<!-- not run -->\n)```python\n(.*?)```", page.read_text(), re.S))
} | {path.name: path.read_text() for path in (ROOT / "examples").glob("*.py")}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with sidecar(tmp_path_factory.mktemp("sidecar")) as server:
        yield server.url


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_without_a_complaint(tmp_path, models, url, name):
    settings = {"OPENAI_BASE_URL": f"{models.url}/v1", "OPENAI_API_KEY": "made-up", "AGENTFUEL_URL": url}
    source = EXAMPLES[name].replace("http://127.0.0.1:9464", url)
    assert not run_python(source, tmp_path, OPENAI_AGENTS_DISABLE_TRACING="1", **settings).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
