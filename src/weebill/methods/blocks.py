"""Rows cut into blocks, to bound memory or to share out among threads."""


def runs(count: int, length: int) -> list[slice]:
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def row_blocks(rows: int, width: int, *, cells: int = 1 << 17) -> list[slice]:
    """Runs of rows of about `cells` values each. The default stays in a core's cache."""
    return runs(rows, max(1, cells // max(width, 1)))
