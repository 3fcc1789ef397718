"""The manual is true: its examples run, its commands parse, and its links lead somewhere."""

import argparse
import os
import re
import runpy
import subprocess
import sys
from contextlib import ExitStack

import pytest
from support import hubs, manual
from support.engines import shared_cache
from support.pages import PAGES, ROOT, SHELLS, Page
from support.servers import serving
from support.webgpu import need_adapter

from trivet import cli

NOT_RUN = {
    ("docs/gpus.md", 'target="cuda"'): "needs an NVIDIA GPU",
}
"""A page and some text of exactly one of its blocks, which is only compiled."""
APART = {
    "CONTRIBUTING.md": "registers an operator",
    "docs/drop-in.md": "replaces onnxruntime",
}
"""Pages that change their process, and so get one of their own, with no hub."""
SERVER = "127.0.0.1:8000"
"""A page whose examples name it gets a real server, and that one's address in its place."""


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def examples(page):
    return [block for block in page.blocks() if block.language == "python"]


def program(page):
    """Each line keeps its number, so that a traceback points into the page."""
    text = ""
    for block in examples(page):
        if not any(name == page.name and mark in block.code for name, mark in NOT_RUN):
            text += "\n" * (block.line - text.count("\n")) + block.code
    return text


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with hubs.serving(tmp_path_factory.mktemp("manual")) as hub:
        manual.write_hub(hub.root)
        yield hub


@each([page for page in PAGES if examples(page)])
def test_the_examples_run(page, hub, tmp_path, monkeypatch):
    code = program(page)
    manual.write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        stack.enter_context(shared_cache())
        if 'target="webgpu"' in code:
            need_adapter()
        if "compile=False" in code:
            assert cli.main(["compile", "model.onnx", "-o", os.environ["TRIVET_CACHE"]]) == 0
        if SERVER in code:
            server = stack.enter_context(serving(f"chat={hub.root / manual.CHATBOT}", "model.onnx"))
            code = code.replace(SERVER, f"127.0.0.1:{server.port}")
        if page.name in APART:
            offline = os.environ | {"HF_HUB_OFFLINE": "1"}
            subprocess.run([sys.executable, "-c", code], env=offline, check=True)
        else:
            exec(compile(code, page.path, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize(("name", "mark"), NOT_RUN)
def test_an_example_that_cannot_run_is_still_python(name, mark):
    (block,) = (block for block in examples(Page(ROOT / name)) if mark in block.code)
    compile(block.code, name, "exec")


@each(PAGES)
def test_no_block_escapes_by_its_language(page):
    assert {block.language for block in page.blocks()} <= {"python", "c", *SHELLS}
    unmarked = [block.code for block in page.blocks() if not block.language]
    assert not [code for code in unmarked if re.search(r"^(import|from) \w", code, re.MULTILINE)]


@pytest.fixture(scope="module")
def parser():
    return cli._parser()


def options_by_command(parser):
    (commands,) = (x for x in parser._actions if isinstance(x, argparse._SubParsersAction))
    return {name: set(x._option_string_actions) for name, x in commands.choices.items()}


@each(PAGES)
def test_the_commands_parse(page, parser):
    for arguments in page.commands("trivet"):
        try:
            parser.parse_args(arguments)
        except SystemExit as stop:
            assert not stop.code, f"trivet {' '.join(arguments)}"


@each(PAGES)
def test_commands_in_the_text_have_their_options(page, parser):
    """These may be fragments, so they are not parsed whole."""
    options = options_by_command(parser)
    for span in page.spans():
        if found := re.match(r"trivet (\w+)(.*?)(?: -- |$)", span):
            assert found[1] in options, span
            assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", found[2])) <= options[found[1]], span


def test_every_command_and_option_is_in_the_manual(parser):
    code = " ".join(x for page in PAGES for x in [*page.spans(), *(b.code for b in page.blocks())])
    options = options_by_command(parser)
    assert set(options) <= set(
        re.findall(r"trivet (\w+)", " ".join(Page(ROOT / "docs/cli.md").spans()))
    )
    assert set().union(*options.values()) - {"-h", "--help"} <= set(re.findall(r"[\w-]+", code))


@each(PAGES)
def test_the_scripts_that_it_names_exist(page):
    code = "\n".join([*page.spans(), *(block.code for block in page.blocks())])
    for path in re.findall(r"(?<![\w/.])(?:benchmarks|examples|src|tests|tools)/[\w/]+\.\w+", code):
        assert (ROOT / path).exists()
    for module in re.findall(r"-m benchmarks\.(\w+)", code):
        assert (ROOT / "benchmarks" / f"{module}.py").exists()


@each(PAGES)
def test_the_links_lead_somewhere(page):
    pages = {other.path.resolve(): other for other in PAGES}
    for file, anchor in page.links():
        assert file.exists()
        assert not anchor or anchor in pages[file].anchors(), f"{file}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in Page(ROOT / "README.md").links()}
    assert {path.resolve() for path in (ROOT / "docs").iterdir()} <= linked


def test_commands_are_found_in_every_kind_of_block(tmp_path):
    (path := tmp_path / "page.md").write_text(
        "```sh\necho 'a | b' | A=1 trivet chat \\\n  x > y  # trivet no\n```\n\n"
        "```console\n$ trivet check x\ntrivet printed this\n```\n\n    make && trivet run x\n"
    )
    assert list(Page(path).commands("trivet")) == [["chat", "x"], ["check", "x"], ["run", "x"]]


def test_the_operator_table_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["updated_page"]()
