import base64
import json
import os
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.one_transport


@pytest.mark.parametrize(
    ("answer", "outcome"), [("y", "Sent $120 to Acme."), ("", "I did not pay.")]
)
def test_the_agent_pays_only_if_a_person_approves(monkeypatch, capsys, answer, outcome):
    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or answer)
    runpy.run_path(str(EXAMPLES / "approval_agent.py"), run_name="__main__")
    assert asked == ["invoice-7: send_payment {'payee': 'Acme', 'dollars': 120}? [y/N] "]
    assert capsys.readouterr().out == outcome + "\n"


class Function:
    """One Lambda instance, with a saver of its own."""

    def __init__(self, paid):
        spec = spec_from_file_location("handler", EXAMPLES / "lambda/handler.py")
        self.module = module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.module.transfer = lambda *payment, idempotency_key: paid.append(payment)

    def __call__(self, route, **body):
        reply = self.module.handler({"routeKey": route, "body": json.dumps(body)}, None)
        return reply["statusCode"], json.loads(reply["body"])

    def start(self, payment_id="p1", dollars=120):
        return self("POST /payments", payment_id=payment_id, payee="Acme", dollars=dollars)

    def on_schedule(self, seconds_left=120):
        context = SimpleNamespace(get_remaining_time_in_millis=lambda: seconds_left * 1000)
        name = deployed("Recovery")[0]["Handler"].removeprefix("handler.")
        return getattr(self.module, name)({}, context)

    def stall(self, payment_id="p1"):
        """Approves the one payment in the inbox, and is shut down before it has paid."""
        self.module.transfer = lambda *_, **__: sys.exit()
        with pytest.raises(SystemExit):
            self("POST /decisions", **self.click() | {"payment_id": payment_id})

    def click(self, approved=True):
        """What an approver's browser sends, for the one payment in the inbox."""
        _, (entry,) = self("GET /inbox")
        return {"payment_id": "p1", "version": entry["version"], "approved": approved}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def functions(world, monkeypatch, paid):
    world.saver(index_name="recent")
    monkeypatch.setenv("CHECKPOINT_TABLE", world.table)
    monkeypatch.setenv("CHECKPOINT_INDEX", "recent")
    if world.url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", world.url)
    first, second = Function(paid), Function(paid)
    assert first.start() == (202, {"status": "waiting"})
    with first.module.saver, second.module.saver:
        yield first, second


def test_a_second_click_pays_nothing_during_the_first_or_after_it(functions, paid):
    first, second = functions
    click, paying, go_on = second.click(), threading.Event(), threading.Event()
    transfer = first.module.transfer

    def slow_transfer(*payment, **key):
        paying.set()
        assert go_on.wait(60)
        transfer(*payment, **key)

    first.module.transfer = slow_transfer
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(first, "POST /decisions", **click)
        assert paying.wait(60)
        during, _ = second("POST /decisions", **click)
        go_on.set()
    assert (during, reply.result()) == (409, (200, {"status": "paid"}))
    assert second("POST /decisions", **click) == (200, {"status": "paid"})
    assert second.start() == (202, {"status": "paid"})
    assert second("GET /inbox") == (200, [])
    assert paid == [("Acme", 120)]


def test_a_rejected_payment_cannot_be_approved_afterwards(functions, paid):
    first, second = functions
    click = first.click(approved=False)
    assert first("POST /decisions", **click) == (200, {"status": "rejected"})
    assert second("POST /decisions", **click | {"approved": True}) == (200, {"status": "rejected"})
    assert paid == []


def test_another_click_finishes_a_payment_whose_invocation_died(functions, paid):
    first, second = functions
    click = first.click()
    first.module.transfer = lambda *_, **__: 1 / 0
    with pytest.raises(ZeroDivisionError):
        first("POST /decisions", **click)
    assert second("POST /decisions", **click) == (200, {"status": "paid"})
    assert paid == [("Acme", 120)]


def test_a_start_that_is_overtaken_by_its_repeat_and_the_approval_asks_nothing(functions, paid):
    first, second = functions
    assert first("POST /decisions", **first.click(approved=False))[0] == 200
    get_state = second.module.graph.get_state

    def overtaken(config):
        state = get_state(config)
        first.start("p2")
        first("POST /decisions", **first.click() | {"payment_id": "p2"})
        return state

    second.module.graph.get_state = overtaken
    assert second.start("p2", dollars=999) == (202, {"status": "paid"})
    assert (second("GET /inbox"), paid) == ((200, []), [("Acme", 120)])


def test_the_schedule_finishes_a_payment_whose_invocation_was_killed(world, functions, paid, clock):
    first, second = functions
    thaws = []
    first.module.transfer = lambda *_, **__: thaws.append(world.freeze())
    first("POST /decisions", **first.click())
    thaws[0]()  # the table is as the invocation would have left it, had it died there
    assert second.on_schedule() == {"resumed": []}
    clock.advance(31)
    assert second.on_schedule(seconds_left=5) == {"resumed": []}
    assert [second.on_schedule(), second.on_schedule()] == [{"resumed": ["p1"]}, {"resumed": []}]
    assert (second.start(), paid) == ((202, {"status": "paid"}), [("Acme", 120)])


def test_the_schedule_goes_on_past_payments_that_it_cannot_finish_and_names_them(functions, paid):
    first, second = functions
    first.stall()
    for name in ("broken", "deadly"):
        first.start(name)
        first.stall(name)
    for _ in range(first.module.MOST_STALLS - 1):
        with pytest.raises(SystemExit):
            first.on_schedule()
    second.module.transfer = lambda *_, idempotency_key: (
        1 / 0 if idempotency_key == "broken" else paid.append(idempotency_key)
    )
    with pytest.raises(RuntimeError, match="could not be finished: deadly, broken"):
        second.on_schedule()
    assert paid == ["p1"]


def test_neither_a_click_nor_the_schedule_finishes_a_cancelled_payment(functions, paid):
    first, second = functions
    click = first.click()
    first.stall()
    assert second.module.saver.cancel("p1")
    assert second("POST /decisions", **click) == (409, {"error": "This payment was cancelled."})
    assert (second.on_schedule(), paid) == ({"resumed": []}, [])


def test_a_bad_request_pays_nothing_and_leaves_the_payment_waiting(functions, paid):
    first, _ = functions
    click = first.click()
    for change, status in [
        ({"approved": "false"}, 400),
        ({"payment_id": ""}, 400),
        ({"payment_id": "other"}, 404),
        ({"version": "0" * 24}, 404),
    ]:
        assert first("POST /decisions", **click | change)[0] == status
    assert (first.click(), paid) == (click, [])


def deployed(name="Function"):
    """A function's properties in the template."""
    template = yaml.load((EXAMPLES / "lambda/template.yaml").read_text(), yaml.BaseLoader)
    properties = template["Globals"]["Function"] | template["Resources"][name]["Properties"]
    return properties, template["Parameters"]


def test_the_template_serves_the_handlers_routes(functions):
    events = [event["Properties"] for event in deployed()[0]["Events"].values()]
    assert {f"{one['Method']} {one['Path']}" for one in events} == functions[0].module.ROUTES.keys()


INVOCATION = """
import importlib, json, sys
folder, handler, event = sys.argv[1:]
sys.path.insert(0, folder)
module, name = handler.rsplit(".", 1)
print(json.dumps(getattr(importlib.import_module(module), name)(json.loads(event), None)))
"""


@pytest.mark.bundle
def test_the_built_bundle_pays_once_with_a_cold_start_for_each_request(world, tmp_path):
    function, parameters = deployed()
    folder = (EXAMPLES / "lambda" / function["CodeUri"]).resolve()
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 250 * 1024**2  # Lambda's limit
    variables = function["Environment"]["Variables"]
    environment = {name: parameters[given]["Default"] for name, given in variables.items()}
    environment |= {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    world.saver("checkpoints", index_name="recent")

    def invoke(route, **body):
        encoded = base64.b64encode(json.dumps(body).encode()).decode()
        event = json.dumps({"routeKey": route, "body": encoded, "isBase64Encoded": True})
        # With these flags Python sees only its standard library, and leaves the bundle as it is.
        python = [os.environ["LAMBDA_PYTHON"], "-I", "-S", "-B", "-c", INVOCATION]
        *printed, reply = subprocess.check_output(
            [*python, folder, function["Handler"], event],
            env=environment | {"AWS_ENDPOINT_URL": world.url},
            cwd=tmp_path,
            text=True,
        ).splitlines()
        return printed, json.loads(json.loads(reply)["body"])

    started = invoke("POST /payments", payment_id="p1", payee="Acme", dollars=120)
    assert started == ([], {"status": "waiting"})
    _, (entry,) = invoke("GET /inbox")
    click = {"payment_id": "p1", "version": entry["version"], "approved": True}
    assert invoke("POST /decisions", **click) == (["Paid $120 to Acme for p1."], {"status": "paid"})
    assert invoke("POST /decisions", **click) == ([], {"status": "paid"})
