"""The packages from which MLflow can build an environment for an export."""

import json
from importlib.metadata import distribution, version

PINNED = (
    "torch",
    "numpy",
    "scipy",
    "pandas",
    "pillow",
    "pydantic",
    "safetensors",
    "zuko",
    "lightgbm",
)


def requirements(encoder: bool) -> list[str]:
    names = [*PINNED, *["transformers"] * encoder]
    pinned = [f"{name}=={version(name).split('+')[0]}" for name in names]
    own = own_requirement(distribution("uqstudy").read_text("direct_url.json"))
    return [*pinned, own] if own else pinned


def own_requirement(direct_url: str | None) -> str | None:
    """Names the source that pip recorded when it installed uqstudy (PEP 610).

    Without such a record it returns None. uqstudy is not on PyPI, so its name alone could fetch a
    stranger's package.
    """
    if direct_url is None:
        return None
    record = json.loads(direct_url)
    url, vcs = record["url"], record.get("vcs_info")
    if vcs:
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := record.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return f"uqstudy @ {url}"
