"""What the sampler means, in NumPy, and requests that use all its controls."""

import numpy as np

WORD = (1 << 64) - 1


def pack(is_allowed):
    padded = np.pad(is_allowed, [(0, 0), (0, -is_allowed.shape[1] % 32)])
    return np.packbits(padded, axis=1, bitorder="little").view(np.int32)


def requests(rows, vocabulary, seed=0, dtype=np.float32):
    """Each control is off in some rows. Lists have padding of both kinds, and repeats."""
    rng = np.random.default_rng(seed)

    def among(*values, dtype=np.float32):
        return rng.permutation(np.resize(np.array(values, dtype), max(rows, len(values))))[:rows]

    logits = (rng.standard_normal((rows, vocabulary)) * among(0.3, 2, 5)[:, None]).astype(dtype)
    likely = np.argsort(-logits.astype(np.float32), axis=1)[:, :6]

    def listed(length):
        anywhere = rng.integers(0, vocabulary, (rows, length))
        return np.hstack([likely[:, rng.integers(0, 6, 5)], anywhere, [[-1, vocabulary]] * rows])

    is_allowed = rng.random((rows, vocabulary)) < among(0.1, 0.9, 1)[:, None]
    is_allowed[:, -1] = True
    return {
        "logits": logits,
        "temperature": among(0, 0.5, 1, 1, 1.7),
        "k": among(0, 0, 0, 1, 3, 40, vocabulary // 2, vocabulary + 1, dtype=np.int64),
        "p": among(0, 0.3, 0.9, 0.99, 1, 1, 1),
        "min_p": among(0, 0, 0.001, 0.2),
        "seed": rng.integers(-(2**63), 2**63, rows),
        "offset": rng.integers(0, 1000, rows),
        "repetition_penalty": among(1, 1.3, 0.8),
        "frequency_penalty": among(0, 0.4, -0.1),
        "presence_penalty": among(0, 0.7),
        "prompt_tokens": listed(30),
        "output_tokens": listed(9),
        "bias_tokens": listed(4),
        "logit_bias": rng.standard_normal((rows, 11)).astype(np.float32),
        "mask": pack(is_allowed),
    }


def row_of(batch, row):
    return {name: values[row] for name, values in batch.items()}


def uniform_of(request):
    """SplitMix64, from the mixed seed."""
    if "uniform" in request:
        return float(request["uniform"])

    def mix(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & WORD
        z = (z ^ z >> 27) * 0x94D049BB133111EB & WORD
        return z ^ z >> 31

    state = mix(int(request["seed"]) & WORD) + (int(request["offset"]) + 1) * 0x9E3779B97F4A7C15
    return (mix(state & WORD) >> 11) / 2**53


def scores_of(request):
    scores = request["logits"].astype(np.float32)
    size = len(scores)

    def counts(name):
        tokens = request.get(name, np.zeros(0, int))
        return np.bincount(tokens[(tokens >= 0) & (tokens < size)], minlength=size).astype("f")

    if "logit_bias" in request:
        tokens = request.get("bias_tokens", range(size))
        for token, bias in dict(zip(tokens, request["logit_bias"], strict=True)).items():
            if 0 <= token < size:
                scores[token] += bias
    drawn, repetition = counts("output_tokens"), request.get("repetition_penalty", 1)
    damped = np.where(scores > 0, scores / repetition, scores * repetition)
    scores = np.where(drawn + counts("prompt_tokens") > 0, damped, scores)
    scores -= request.get("frequency_penalty", 0) * drawn
    scores -= request.get("presence_penalty", 0) * np.minimum(drawn, 1)
    if "mask" in request:
        scores[
            np.unpackbits(request["mask"].view(np.uint8), bitorder="little")[:size] == 0
        ] = -np.inf
    return scores.astype(np.float64)


def distribution(request):
    """The tokens that can be drawn, best first, and their probabilities."""
    scores, temperature = scores_of(request), request.get("temperature", 1)
    tokens = np.argsort(-scores, kind="stable")[: request.get("k", 0) or None]
    if temperature == 0:
        return tokens[:1], np.ones(1)
    weights = np.exp((scores[tokens] - scores[tokens[0]]) / float(temperature))
    is_kept = (weights > 0) & (weights >= request.get("min_p", 0))
    if (p := request.get("p", 1)) < 1:
        is_kept[np.searchsorted(weights.cumsum() / weights.sum(), p) + 1 :] = False
    return tokens[is_kept], weights[is_kept] / weights[is_kept].sum()


def assert_drawn(batch, tokens, probabilities):
    """Each token is the one whose share of [0, 1) holds the request's number."""
    slack = 1e-5
    for row, (token, probability) in enumerate(zip(tokens, probabilities, strict=True)):
        request = row_of(batch, row)
        possible, shares = distribution(request)
        assert token in possible, f"row {row}"
        rank = list(possible).index(token)
        start = shares[:rank].sum()
        assert start - slack <= uniform_of(request) <= start + shares[rank] + slack, f"row {row}"
        np.testing.assert_allclose(probability, shares[rank], 1e-4, 1e-9, err_msg=f"row {row}")


def assert_logprobs(logits, count, tokens, token_logprobs, top_tokens, top_logprobs):
    logits = logits.astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    best = np.argsort(-logits, axis=1, kind="stable")[:, :count]
    np.testing.assert_array_equal(top_tokens, best, strict=True)
    np.testing.assert_allclose(top_logprobs, np.take_along_axis(expected, best, 1), 1e-5, 1e-5)
    np.testing.assert_allclose(token_logprobs, expected[range(len(tokens)), tokens], 1e-5, 1e-5)
