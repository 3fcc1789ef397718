from types import SimpleNamespace

import pytest

import trivet
from trivet.llm.requests import BusyError
from trivet.serve.bodies import parsed
from trivet.serve.catalogue import Catalogue
from trivet.serve.failures import LONGEST, Failure, report
from trivet.serve.limits import Limits
from trivet.serve.queue import Queue


def reported(error):
    service = SimpleNamespace(catalogue=Catalogue([], ["/srv/my models", "/"]))
    app = SimpleNamespace(state=SimpleNamespace(service=service))
    status, body = report(error, {"path": "/v1/completions", "app": app})
    return status, body["error"]


def test_a_fault_of_the_servers_goes_to_the_log_alone(caplog):
    status, error = reported(KeyError("secret"))
    assert status == 500 and "secret" not in str(error)
    assert error["request_id"] in caplog.text and "secret" in caplog.text


def test_a_message_loses_the_servers_paths_and_keeps_the_names_of_nodes():
    _, error = reported(trivet.InputError("node '/srv/Add' of /srv/my models/a.onnx: too large"))
    assert error["message"] == "node '/srv/Add' of <path>: too large"


def test_a_long_message_keeps_its_field_and_its_fix():
    message = reported(trivet.InputError(f"stop is \ud800{'x' * 10**5}.\nFix: no."))[1]["message"]
    assert len(message.encode()) <= LONGEST
    assert message.startswith("stop is ") and message.endswith("Fix: no.")


@pytest.mark.parametrize(("items", "said"), [("[],[],[]", "5 arrays"), ("1,2,3,4,5,6", "values")])
def test_json_is_bounded_in_what_it_would_allocate(items, said):
    limits = Limits(containers=4, elements=4)
    assert parsed(f'{{"a": "{items}"}}'.encode(), limits) == {"a": items}
    with pytest.raises(Failure, match=said):
        parsed(f'{{"a": [{items}]}}'.encode(), limits)


def test_bodies_together_are_bounded():
    queue = Queue(limits := Limits())
    with queue.room() as first:
        first(limits.bodies - 1)
        with pytest.raises(BusyError), queue.room() as second:
            second(1)
            second(1)
        assert queue.bytes == limits.bodies - 1
    assert queue.bytes == 0
