"""A decoder with a cache of keys and values, in the two forms that exporters give it."""

import numpy as np
import onnx
from onnx import numpy_helper
from onnx_models import assert_matches_onnxruntime, normal, parse

import trivet

CONSTANTS = """zero = Constant<value_int=0>() one = Constant<value_int=1>()
    two = Constant<value_int=2>() last = Constant<value_int=-1>()
    second = Constant<value_ints=[1]>()
    heads = Constant<value_ints=[0,0,2,4]>() merged = Constant<value_ints=[0,0,8]>()
    never = Constant<value=float{-1e9}>()"""


def attention(ids, cached):
    """From tokens to `scores`, and to `keys` and `values` that include those cached."""
    joined = "keys = Concat<axis=2>(past_k, k) values = Concat<axis=2>(past_v, v)"
    split = " ".join(
        f"{n}0 = MatMul(x, w{n}) {n}1 = Reshape({n}0, heads) {n} = Transpose<perm=[0,2,1,3]>({n}1)"
        for n in "qkv"
    )
    return f"""x = Gather(words, {ids}) {split}
        {joined if cached else "keys = Identity(k) values = Identity(v)"}
        ks = Shape(keys) total = Gather(ks, two) qs = Shape(q) new = Gather(qs, two)
        old = Sub(total, new) rows = Range(old, total, one) columns = Range(zero, total, one)
        row = Unsqueeze(rows, second) seen = LessOrEqual(columns, row)
        kt = Transpose<perm=[0,1,3,2]>(keys) raw = MatMul(q, kt) masked = Where(seen, raw, never)
        p = Softmax(masked) o = MatMul(p, values) ot = Transpose<perm=[0,2,1,3]>(o)
        h = Reshape(ot, merged) scores = MatMul(h, head)"""


def with_weights(graph):
    proto = parse(graph)
    shapes = {"words": (20, 8), "wq": (8, 8), "wk": (8, 8), "wv": (8, 8), "head": (8, 20)}
    for seed, (name, shape) in enumerate(shapes.items()):
        proto.graph.initializer.append(numpy_helper.from_array(normal(*shape, seed=seed) / 2, name))
    onnx.checker.check_model(proto)
    return proto


def test_a_merged_decoder_compiles_once_for_its_prompt_and_once_for_its_steps():
    results = "(float[b,n,20] scores, float[b,2,t,4] keys, float[b,2,t,4] values)"
    proto = with_weights(f"""(int64[b,n] ids, float[b,2,p,4] past_k, float[b,2,p,4] past_v,
        bool[1] use_cache) => (float[b,n,20] logits, float[b,2,t,4] new_k, float[b,2,t,4] new_v) {{
        {CONSTANTS} logits, new_k, new_v = If(use_cache) <
            then_branch = a() => {results} {{ {attention("ids", cached=True)} }},
            else_branch = b() => {results} {{ {attention("ids", cached=False)} }}> }}""")
    model = trivet.load(proto)
    for batch, length in ((1, 5), (3, 2), (2, 1)):
        ids = np.arange(batch * length).reshape(batch, length)
        k = v = normal(batch, 2, 0, 4)
        for step in range(4):
            feeds = {"ids": ids, "past_k": k, "past_v": v, "use_cache": np.array([step > 0])}
            assert_matches_onnxruntime(model, proto, feeds)
            logits, k, v = model.run(feeds).values()
            ids = logits[:, -1:].argmax(-1)
    assert model.compilations == 2


def test_a_greedy_search_in_a_loop_compiles_once():
    proto = with_weights(f"""(int64[b,n] prompt, int64 most)
        => (int64[m,b] tokens, float[b,2,t,4] k_end) {{ {CONSTANTS}
        batch = Shape<end=1>(prompt) rest = Constant<value_ints=[2,0,4]>()
        shape = Concat<axis=0>(batch, rest) empty = ConstantOfShape(shape)
        yes = Constant<value=bool{{1}}>()
        ids_end, k_end, v_end, tokens = Loop(most, yes, prompt, empty, empty) <body = body(
            int64 i, bool c, int64[b,j] ids, float[b,2,p,4] past_k, float[b,2,p,4] past_v) => (
            bool go, int64[b,1] next, float[b,2,t,4] keys, float[b,2,t,4] values, int64[b] token) {{
            {attention("ids", cached=True)}
            final = Gather<axis=1>(scores, last) token = ArgMax<axis=1, keepdims=0>(final)
            next = Unsqueeze(token, second) top = ReduceMax<keepdims=0>(token)
            go = Greater(top, zero) }}> }}""")
    model = trivet.load(proto)
    for batch, length, most in ((1, 5, 6), (3, 2, 9), (2, 1, 1)):
        prompt = np.arange(batch * length).reshape(batch, length) + 3
        assert_matches_onnxruntime(model, proto, {"prompt": prompt, "most": np.array(most)})
    assert model.compilations == 1
