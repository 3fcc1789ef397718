"""Sound models, with inputs, of operators that the standard's node tests leave out."""

from functools import partial

import numpy as np
from lone_nodes import MICROSOFT, ML, fed, integers, lone, texts
from onnx_models import normal


def foreign_cases():
    return [*_classical(), *_contributed(), *_untested()]


def _floats(count):
    return normal(count).tolist()


def _stump(prefix):
    nodes = {
        "treeids": [0, 0, 0],
        "nodeids": [0, 1, 2],
        "modes": ["BRANCH_LT", "LEAF", "LEAF"],
        "featureids": [1, 0, 0],
        "values": _floats(3),
        "truenodeids": [1, 0, 0],
        "falsenodeids": [2, 0, 0],
    }
    votes = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 1], "weights": _floats(2)}
    tables = {"nodes": nodes, prefix: votes}
    return {f"{of}_{name}": column for of in tables for name, column in tables[of].items()}


def _classical():
    node, x, ids = partial(lone, domain=ML), fed(normal(3, 2), 0), fed([[1, 0], [2, 1]], 0)
    line = {"coefficients": _floats(4), "intercepts": _floats(2)}
    vectors = {"support_vectors": _floats(6), "coefficients": _floats(3), "rho": [0.5]}
    vectors |= {"kernel_type": "POLY", "kernel_params": [0.5, 1.0, 2.0]}
    classes = {"classlabels_ints": [4, 2], "outputs": 2}
    chances = {"prob_a": [1.0], "prob_b": [0.5], "vectors_per_class": [1, 2]}
    return [
        node("TreeEnsembleRegressor", x, n_targets=2, **_stump("target")),
        node("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[4, 2], **_stump("class")),
        node("LinearRegressor", x, targets=2, **line),
        node("LinearClassifier", x, **line, **classes),
        node("SVMRegressor", x, n_supports=3, **vectors),
        node("SVMClassifier", x, **vectors, **classes, **chances),
        node("Scaler", x, offset=_floats(2), scale=_floats(2)),
        node("Normalizer", x, norm="L2"),
        node("Imputer", x, imputed_value_floats=_floats(2)),
        node("OneHotEncoder", ids, cats_int64s=[0, 1, 2]),
        node("CategoryMapper", ids, cats_int64s=[0, 1], cats_strings=["a", "b"]),
        node("FeatureVectorizer", x, x, inputdimensions=[2, 3]),
        node("ZipMap", x, classlabels_int64s=[4, 2]),
    ]


def _contributed():
    node, x = partial(lone, domain=MICROSOFT), fed(normal(2, 3, 32), 0, 1)
    vector, ids = fed(normal(32)), fed(np.int32([[1, 0, 2], [0, 1, 2]]), 0, 1)
    table, angles, past = fed(normal(4, 32)), fed(normal(8, 8)), fed(normal(2, 2, 2, 16), 0, 2)
    packed = fed(integers(np.uint8, 5, 2, 8)), fed(normal(5, 2))
    image = fed(normal(1, 2, 4, 4), 0, 2, 3)
    scale, zero = fed(np.float32(0.1)), fed(np.uint8(9))
    octets = fed(integers(np.uint8, 1, 2, 4, 4), 0), scale, zero
    matrix = fed(integers(np.uint8, 4, 4)), scale, zero
    lengths = fed(np.int32([4, 4]), 0), fed(np.int32(5))
    heads, blocks = {"num_heads": 2}, {"bits": 4, "block_size": 16}
    grouped = {"kv_num_heads": 2, "do_rotary": 1, "local_window_size": 2, "outputs": 3, **heads}
    pool = {"kernel_shape": [2, 2], "strides": [1, 2], "pads": [0, 1, 0, 1], "channels_last": 0}
    words = {"mark": 1, "mincharnum": 1, "pad_value": "#", "separators": [" "]}
    return [
        node("Attention", x, fed(normal(32, 96)), fed(normal(96)), ids, unidirectional=1, **heads),
        node("MultiHeadAttention", x, x, x, None, None, None, past, past, outputs=3, **heads),
        node("GroupQueryAttention", x, x, x, past, past, *lengths, angles, angles, **grouped),
        node("RotaryEmbedding", x, fed([1]), angles, angles, rotary_embedding_dim=16, **heads),
        node("SkipLayerNormalization", x, x, vector, vector, epsilon=1e-5),
        node("EmbedLayerNormalization", ids, ids, *[table] * 3, vector, vector, ids, outputs=2),
        node("BiasGelu", x, vector),
        node("FusedMatMul", x, table, transB=1, transBatchA=0, alpha=0.5),
        node("FusedConv", image, fed(normal(3, 2, 2, 2)), activation="Relu", group=1),
        node("MatMulNBits", x, *packed, K=32, N=5, **blocks),
        node(
            "MatMulBnb4",
            x,
            integers(np.uint8, 80),
            normal(10),
            K=32,
            N=5,
            block_size=16,
            quant_type=1,
        ),
        node("GatherBlockQuantized", fed(integers(np.uint8, 5, 16)), ids, packed[1], **blocks),
        node("QLinearAdd", *octets, *octets, scale, zero),
        node("QLinearAveragePool", *octets, scale, zero, **pool),
        node("QGemm", *matrix, *matrix, transB=1),
        node("Tokenizer", fed(texts("a b", "c"), 0), **words),
    ]


def _untested():
    image, regions = fed(normal(1, 2, 4, 4), 0, 2, 3), fed(np.float32([[0, 1, 1, 3, 2]]), 0)
    return [
        lone("MaxRoiPool", image, regions, pooled_shape=[2, 2]),
        lone("GlobalLpPool", image, p=3),
        lone("Multinomial", fed(normal(2, 3), 0), sample_size=4, seed=1.0),
        lone("RandomNormal", shape=[2, 3], seed=1.0),
    ]
