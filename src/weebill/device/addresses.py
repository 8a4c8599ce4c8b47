"""Telling a server from a file, without importing what either needs."""

from weebill.model.file import AnyPath


def is_url(model: AnyPath) -> bool:
    return isinstance(model, str) and "://" in model
