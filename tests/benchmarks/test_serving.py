from support.engines import chatbot, shared_cache, tiny_llm

from benchmarks import serving


def test_a_short_soak_and_a_race_change_no_answer():
    options = "--threads", "1", "--cache-tokens", "1024"
    llm = tiny_llm()
    with shared_cache(), serving.serving(chatbot(), *options) as client:
        result = serving.soak(client, serving.requests(8, 24), streams=64, seconds=0.6)
        assert min(serving.throughput(client, llm, streams=4, tokens=8)) > 0
    assert result.faults == [] and result.outcomes["equal"] and result.outcomes["left"]
