"""`trivet explain --html`: one page, with no script and no link to anything outside it."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from trivet import InputError
from trivet.cli import terminal
from trivet.cli.page.document import DOCTYPE, document
from trivet.cli.page.survey import survey
from trivet.export.files import replacing

if TYPE_CHECKING:
    from trivet.cli.checkpoints.subjects import Subject


def write(args: Namespace, subject: Subject | None) -> None:
    if args.target == "reference":
        raise InputError(
            "the page shows providers and an arena, and the reference target has neither.\n"
            "Fix: with --html, leave out --target reference."
        )
    found = survey(args, subject)
    text = document(found)
    with replacing({args.html: DOCTYPE.encode()}, "--html") as (draft,):
        draft.write_text(text, encoding="utf-8")
    if found.obstacle:
        terminal.note(f"The page has no profile: {found.obstacle}")
    if args.json:
        profile = found.profile and found.profile.to_dict()
        terminal.show_json({**found.plan.to_dict(), "html": str(args.html), "profile": profile})
    else:
        terminal.show(f"wrote {args.html}")
