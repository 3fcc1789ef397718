"""`trivet explain --html`."""

import base64
import hashlib
import importlib
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import onnx
import pytest
from support.engines import chatbot, shared_cache
from tosa_models import accumulator

from trivet.cli.page import lanes
from trivet.targets.cpu import peaks

CHAIN = """(float[n, 16] x) => (float[n, 16] y) {
    [first] a = MatMul(x, w)
    [second] b = MatMul(a, w)
    [third] c = MatMul(b, w)
    [fourth] y = Add(c, a)
}"""
WEIGHTS = {"w": np.eye(16, dtype=np.float32)}
ENDLESS = """(float[4] x) => (float[4] y) {
    yes = Constant<value = bool {1}>()
    y = Loop("", yes, x) <body = turn (int64 i, bool go, float[4] h) => (bool on, float[4] g) {
        on = Identity(go)
        g = Softmax(h)
    }>
}"""


class Page(HTMLParser):
    """Holds the page to being well formed, and to having no link that leads nowhere."""

    def __init__(self, text):
        super().__init__()
        self.source, self._tree, self._open = text, TreeBuilder(), []
        self.feed(text.rstrip())
        self.root = self._tree.close()
        self.ids = {x.get("id"): x for x in self.root.iterfind(".//*[@id]")}
        assert {x.get("href") for x in self.root.iter("a")} <= {f"#{x}" for x in self.ids}

    def handle_starttag(self, tag, attributes):
        self._open.append(tag)
        self._tree.start(tag, dict(attributes))
        if tag == "meta":
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag
        self._tree.end(tag)

    def handle_data(self, data):
        self._tree.data(data)

    def text(self, id):
        return "".join(self.ids[id].itertext())

    def terms(self, id):
        items = ["".join(x.itertext()) for x in self.ids[id].find(".//dl")]
        return dict(zip(items[::2], items[1::2], strict=True))

    @property
    def kinds(self):
        return {(x.tag, key) for x in self.root.iter() for key in ("", *x.attrib)}


@pytest.fixture
def page(cli, monkeypatch):
    monkeypatch.setattr(importlib.import_module("trivet.cli.page.survey"), "SECONDS", 1e-3)
    monkeypatch.setattr(peaks, "_STREAMED", 1 << 20)
    monkeypatch.setattr(peaks, "_TRY", 1e-3)

    def write(*argv):
        outcome = cli("explain", *argv, "--html", "page.html")
        assert (outcome.status, outcome.out) == (0, "wrote page.html\n")
        return Page(Path("page.html").read_text(encoding="utf-8"))

    return write


def test_it_has_the_plans_steps_with_their_edges_memory_and_times(cli, page, save):
    argv = save(CHAIN, **WEIGHTS), "--shape", "x=40,16"
    plan, made = cli("explain", *argv, "--json").json, page(*argv)
    told = [made.terms(f"step-{n}") for n in range(3)]
    assert len(plan["steps"]) == 3 and "step-3" not in made.ids
    assert [x["nodes"] for x in told] == ["first", "second", "third, fourth"]
    assert [x.get("reads steps") for x in told] == [None, "0", "0 1"]
    assert [x.get("feeds steps") for x in told] == ["1 2", "2", None]
    assert (told[0]["reads inputs"], told[2]["gives outputs"]) == ("x", "y")
    assert told[0]["result"] == "f32[40, 16], which is f32[s0, 16]"
    assert int(told[1]["scratch"].split()[0].replace(",", "")) >= 2 * 40 * 16 * 4
    assert "GFLOP/s" in told[0]["time"] and "3 of 3 steps ran" in made.text("profile")
    for step, said in zip(plan["steps"], told, strict=True):
        assert said["provider"].startswith(step["provider"])
        for part in (part for x in step["rejected"] for part in x.values()):
            assert part in said["rejected"] and part in made.text("providers")


def test_its_policy_allows_its_own_style_and_nothing_else(page, add):
    made = page(add)
    (style,) = made.root.iter("style")
    digest = base64.b64encode(hashlib.sha256(style.text.encode()).digest()).decode()
    policy = made.root.find("head/meta[@http-equiv='Content-Security-Policy']").get("content")
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}'; ")
    assert not re.search(r"<script|<link|url\(|@import|https?:| style=| src=", made.source)


def test_names_stay_text(page, save):
    def named(text):
        proto = onnx.load(save(CHAIN, text + "y", **WEIGHTS))
        proto.graph.input[0].name = proto.graph.node[0].input[0] = text + "x"
        proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = text + "n"
        for node in proto.graph.node:
            node.name = text + node.name
        onnx.save(proto, path := text[:40].replace("/", "") + ".onnx")
        return page(path)

    markup = "</title></style></script><img src=x onerror='a()'>\"&amp;<!--]]>{0}"
    made = named(f"{markup}\u202e\u2066\x1b\n\0שמש" + "a" * 100_000)
    assert made.kinds == named("plain").kinds
    told = made.terms("step-0")
    for name, end in ((told["nodes"], "first"), (told["reads inputs"], "x")):
        assert name.startswith(markup + r"\u202e\u2066\x1b\n\x00" + "שמש")
        assert name.endswith(f"aaa{end}") and "…" in name
    assert made.source.replace("\n", "").isprintable() and len(made.source) < 100_000


def test_a_loop_that_never_ends_is_drawn_but_not_timed(page, save):
    made = page(save(ENDLESS), "--timeout", "0.02")
    assert "timeout of 0.02 s" in made.text("profile")
    assert any(x.startswith("while-") for x in made.ids) and ("path", "d") in made.kinds
    assert "The most that is live" in made.text("memory")


def test_the_branch_that_was_not_taken_is_marked(page, save):
    path = save("""(float[4, 4] x, bool c) => (float[4, 4] y) { y = If(c) <
        then_branch = t () => (float[4, 4] p) { p = Exp(x) },
        else_branch = e () => (float[4, 4] q) { q = Softmax(x) }> }""")
    np.savez("in.npz", x=np.ones((4, 4), np.float32), c=False)
    made = page(path, "-i", "in.npz")
    assert made.text("if-0") == "if c" and made.text("else-2").strip() == "else"
    assert ["not run" in made.text(f"step-{n}") for n in (0, 1)] == [True, False]


def test_shapes_that_are_too_large_to_run_still_have_their_memory(page, save):
    made = page(save(CHAIN, **WEIGHTS), "--shape", f"x={2**40},16")
    assert "would not fit" in made.text("profile") and "128 TiB" in made.text("memory")


def test_a_model_for_which_no_call_can_be_made_up_says_why(page, save):
    made = page(save("(float[] x) => (float[] y) { y = Relu(x) }"))
    assert "compiled when it is called" in made.text("model") and "graph" not in made.ids
    assert "--shape x=" in made.text("profile")
    assert page("model.onnx", "--shape", "x=2,3").terms("step-0")["result"].startswith("f32[2, 3]")


def test_a_model_with_no_steps_has_a_page(page, save):
    assert "0 of 0 steps" in page(save("(float[0] x) => (float[0] y) { y = Relu(x) }")).text(
        "profile"
    )


def test_a_device_has_all_but_the_profile(page, add):
    made = page(add, "--target", "interpreter")
    assert "not interpreter's" in made.text("profile")
    assert made.terms("step-0")["reads inputs"] == "a, b"


def test_it_takes_tosa_and_checkpoints(page):
    Path("model.tosa").write_bytes(accumulator())
    assert "steps ran" in page("model.tosa").text("profile")
    with shared_cache():
        made = page(str(chatbot()), "--tokens", "5")
    assert "steps ran" in made.text("profile")
    assert "kind: decoder" in made.text("model") and "= 5, axis 0 of 'tokens'" in made.text("model")


def test_mistakes_are_errors_and_lose_no_file(cli, page, add):
    model = Path(add).read_bytes()
    assert cli("explain", add, "--html", add).failed_with("exists", "give --html")
    assert cli("explain", add, "--html", "no/page.html").failed_with("cannot be written")
    assert cli("explain", add, "--html", "a.html", "--shape", "z=1").failed_with("'z'")
    assert cli("explain", add, "--html", "a.html", "--shape", "a=1,4").failed_with("'a'")
    huge = f"a={10**400},3"
    assert cli("explain", add, "--html", "a.html", "--shape", huge).failed_with("ResourceError")
    assert cli("explain", add, "--html", "a.html", "-i", "none.npz").failed_with("none.npz")
    assert cli("explain", add, "--html", "a.html", "--target", "reference").failed_with("arena")
    assert cli("explain", add, "--html", "a.html", "--stage", "fused").status == 2
    assert [x.name for x in Path().iterdir()] == [add] and Path(add).read_bytes() == model


def test_lanes_are_bounded_and_the_longest_lived_values_go_without():
    count = 5000
    readers = [{count - 1 - row} if row < 20 else {row + 1} for row in range(count - 1)] + [set()]
    strips = lanes.draw(readers)
    assert {x.lane for x in strips[20:-1]} == {0}
    assert [x.lane for x in strips[12:20]] == [*range(8, 0, -1)]
    assert [row for row, x in enumerate(strips) if x.hollow] == [*range(12)]
    assert [x.undrawn for x in strips[:-14:-1]] == [*([row] for row in range(12)), []]
    assert max(len(x.passing) for x in strips) == lanes.MOST - 1
