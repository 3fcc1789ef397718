"""Trains a small network to tell three spirals apart, in plain NumPy under `trivet.jit`.

It trains once on one thread and once on two, and shows that the weights have the same bits.
"""

import hashlib

import numpy as np

import trivet

CLASSES, POINTS, WIDTH, STEPS = 3, 400, 128, 600


@trivet.jit
def spirals(radii, labels, noise):
    """Compiled too, since NumPy's own sines differ from one processor to another."""
    angles = 2 * np.pi * (radii + labels / CLASSES) + 0.1 * noise
    return (radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)).astype(np.float32)


def predict(layers, x):
    for weights, bias in layers[:-1]:
        x = np.tanh(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def loss(layers, x, labels):
    logits = predict(layers, x)
    logits -= logits.max(axis=1, keepdims=True)
    return (np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(x)), labels]).mean()


def step(layers, speeds, x, labels):
    """Gradient descent with momentum. As in NumPy, `+=` changes the caller's arrays."""
    value, slopes = trivet.value_and_grad(loss)(layers, x, labels)
    for layer in zip(layers, speeds, slopes, strict=True):
        for array, speed, slope in zip(*layer, strict=True):
            speed[...] = 0.9 * speed - 0.1 * slope
            array += speed
    return value


def train(threads):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(CLASSES), POINTS)
    x = spirals(random.uniform(0.1, 1, labels.size), labels, random.uniform(-1, 1, labels.size))
    layers = [
        [random.uniform(-2, 2, (m, n)).astype(np.float32) / m**0.5, np.zeros(n, np.float32)]
        for m, n in ((2, WIDTH), (WIDTH, WIDTH), (WIDTH, CLASSES))
    ]
    speeds = [[np.zeros_like(array) for array in layer] for layer in layers]
    compiled = trivet.jit(step, threads=threads)
    losses = [compiled(layers, speeds, x, labels) for _ in range(STEPS)]
    right = (trivet.jit(predict)(layers, x).argmax(axis=1) == labels).mean()
    bits = hashlib.sha256(b"".join(array.tobytes() for layer in layers for array in layer))
    print(
        f"threads={threads}: loss {losses[0]:.3f} to {losses[-1]:.4f}, "
        f"accuracy {right:.1%}, weights {bits.hexdigest()[:16]}"
    )


if __name__ == "__main__":
    train(threads=1)
    train(threads=2)
