"""Measuring a model's tiers on this device, for its recognizers to go by."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from weebill.device.downloads import Downloads
from weebill.device.limits import Cost
from weebill.device.measuring import measure
from weebill.device.profiles import save_costs
from weebill.device.recognizer import is_url
from weebill.device.remote import Server
from weebill.model.file import AnyPath, open_model
from weebill.model.manifest import Manifest
from weebill.model.sessions import CPU, Provider, provider_names, usable_threads
from weebill.progress import SILENT, Progress


def profile(
    model: AnyPath,
    *,
    threads: int = 1,
    providers: Sequence[Provider] = CPU,
    token: str | None = None,
    ca_file: AnyPath | None = None,
    progress: Progress = SILENT,
) -> list[Cost]:
    """Each tier's cost, of a file or a server's model. It holds for these threads and providers.

    `progress` is told whether this device keeps the latency that the model was fitted for.
    """
    threads = usable_threads(threads)
    provider_names(providers)  # a wrong name is refused before the wait
    with tempfile.TemporaryDirectory() as folder:
        if is_url(model):
            with closing(Server(str(model), token, ca_file)) as server:
                downloads = Downloads(server)
                served = downloads.newest(downloads.version()[0])
                downloads.fetch(served, len(served.manifest.tiers) - 1)
            served.save(model := Path(folder, "served.weebill"))
        manifest = open_model(model).manifest
        measured = measure(model, threads, providers)
    costs = list(map(Cost, measured.memory_bytes, measured.latency_ms))
    save_costs(manifest, threads, providers, costs)
    _check_latency(manifest, costs, progress)
    return costs


def _check_latency(manifest: Manifest, costs: Sequence[Cost], progress: Progress) -> None:
    budget, here = manifest.notes.get("budget", {}), costs[-1].latency_ms
    if not (budget.get("latency_ms") and manifest.tiers[-1].latency_ms):
        return
    stated = budget.get("slowdown") or 1
    limit, slowdown = stated * budget["latency_ms"], here / manifest.tiers[-1].latency_ms
    found = (
        f"the largest tier takes {here:.3g} ms, and this device is {slowdown:.2g} times slower "
        f"than the machine that fitted it ({stated:g} was stated)"
    )
    if here <= limit:
        progress.say(f"The limit of {limit:.3g} ms holds: {found}")
    else:
        progress.warn(
            f"the limit of {limit:.3g} ms is exceeded: {found}; "
            f"fit again with --slowdown {1.1 * slowdown:.1f}"
        )
