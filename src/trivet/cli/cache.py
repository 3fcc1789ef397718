"""Show what the disk cache holds, or empty it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from trivet import ResourceError
from trivet.cli import terminal
from trivet.runtime.cache.folder import SPECIAL, USUAL, chosen_folder


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("info", "clear"), help="clear leaves others' files")


def execute(args: Namespace) -> int:
    from trivet.runtime.cache import upkeep

    folder, clears = chosen_folder(), args.action == "clear"
    try:
        items = [] if folder is None else (upkeep.clear if clears else upkeep.items)(folder)
    except OSError as error:
        raise ResourceError(
            f"{error.filename!r} cannot be removed: {error.strerror}.\n"
            f"Fix: clear the cache as the user who wrote it."
        ) from None
    entries = [item for item in items if item.kind in (USUAL, SPECIAL)]
    path, size = folder and str(folder.path), sum(item.size for item in items)
    counts = {"models": len({item.key for item in entries}), "variants": len(entries)}
    if args.json:
        terminal.show_json(
            {"folder": path, **counts, "bytes": size, "limit": folder and folder.limit}
        )
    elif folder is None:
        terminal.show("The cache is off.")
    elif clears:
        terminal.show(f"Removed {size:,} bytes from {path!r}.")
    else:
        rows = [("folder", str(path)), *((name, f"{n:,}") for name, n in counts.items())]
        terminal.show(terminal.table([*rows, ("bytes", f"{size:,} of at most {folder.limit:,}")]))
    return 0
