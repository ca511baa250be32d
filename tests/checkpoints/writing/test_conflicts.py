"""Two runs on one thread at once, when no lease keeps them apart."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Command

from langgraph_dynamodb import InvalidInputError, ThreadBusyError, ThreadChangedError
from langgraph_dynamodb.langgraph_internals import callers
from tests.support.graphs import KINDS, chat, dialogue, nested, put, said, say, thread

DURABILITIES = ["async", "exit"]


pytestmark = pytest.mark.usefixtures("hidden_runs")


@pytest.fixture
def hidden_runs(monkeypatch):
    """As behind a wrapper that calls the saver from another thread."""
    monkeypatch.setattr(callers, "starting_loop", lambda: None)
    monkeypatch.setattr(callers, "is_starting_edit", lambda: False)


def overtaken(saver, rival):
    """Has `rival` run to its end just after the saver's next read of a thread."""
    read = saver.get_tuple

    def get_tuple(config):
        saver.get_tuple = read
        found = read(config)
        with ThreadPoolExecutor() as pool:
            pool.submit(rival).result()
        return found

    saver.get_tuple = get_tuple
    return saver


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_every_turn_that_returned_is_in_the_thread(world, kind, durability):
    winner = chat(world.saver(), kind)
    say(winner, "a")
    loser = overtaken(world.saver(), lambda: say(winner, "b"))

    with pytest.raises(ThreadChangedError, match="'t'") as raised:
        say(chat(loser, kind), "c", durability=durability)

    assert isinstance(raised.value, ThreadBusyError)
    assert said(chat(world.saver(), kind)) == dialogue("a", "b")
    say(chat(loser, kind), "c", durability=durability)
    assert said(chat(world.saver(), kind)) == dialogue("a", "b", "c")


def test_two_first_turns_conflict_too(world):
    winner = chat(world.saver())
    loser = overtaken(world.saver(), lambda: say(winner, "a"))
    with pytest.raises(ThreadChangedError):
        say(chat(loser), "b")
    assert said(winner) == dialogue("a")


def test_two_runs_in_one_process_conflict_too(world):
    saver = world.saver()
    say(app := chat(saver), "a")
    overtaken(saver, lambda: say(app, "b"))
    with pytest.raises(ThreadChangedError):
        say(app, "c")
    assert said(app) == dialogue("a", "b")


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_of_two_answers_to_one_question_one_counts(world, kind, durability):
    winner = chat(world.saver(), kind)
    say(winner, "pay")

    def answer(app, text):
        app.invoke(Command(resume=text), thread(), durability=durability)

    loser = overtaken(world.saver(), lambda: answer(winner, "yes"))
    with pytest.raises(ThreadChangedError):
        answer(chat(loser, kind), "no")
    assert said(chat(world.saver(), kind)) == ["pay", "approved: yes", "quoted"]


def test_with_fork_both_branches_are_kept_and_a_warning_names_the_thread(world, caplog):
    say(winner := chat(world.saver(on_conflict="fork")), "a", thread("busy"))
    later = overtaken(world.saver(on_conflict="fork"), lambda: say(winner, "b", thread("busy")))
    say(chat(later), "c", thread("busy"))

    assert "Thread 'busy' has forked" in caplog.text
    history = winner.get_state_history(thread("busy"))
    states = [[message.content for message in one.values["messages"]] for one in history]
    assert dialogue("a", "b") in states
    assert states[0] == said(winner, thread("busy")) == dialogue("a", "c")


@pytest.mark.parametrize("durability", DURABILITIES)
def test_what_a_caller_asks_for_is_no_conflict(world, durability, caplog):
    """Pins how LangGraph shows that the caller named a checkpoint."""
    app = chat(world.saver(), "delta")
    say(app, "a")
    end, before_answer, _ = (state.config for state in app.get_state_history(thread()))
    say(app, "b")

    say(app, "c", end, durability=durability)
    assert said(app) == dialogue("a", "c")
    app.invoke(None, before_answer, durability=durability)
    assert said(app) == dialogue("a")
    app.update_state(end, {"messages": [AIMessage("x")]})
    app.update_state(thread(), {"messages": [AIMessage("y")]})
    assert said(app) == [*dialogue("a"), "x", "y"]
    assert "forked" not in caplog.text


def test_subgraphs_and_an_id_put_again_never_conflict(world):
    saver = world.saver()
    nested(saver).invoke({"log": ["pay"]}, thread("nested"))
    assert "approved" in nested(saver).invoke(Command(resume="yes"), thread("nested"))["log"][-1]
    put(saver, put(saver, thread(), id="1"), {"n": 2}, id="2")
    put(saver, thread(), {"n": 1}, id="1")
    assert saver.get_tuple(thread()).checkpoint["id"] == "2"


def test_another_word_is_refused(world):
    with pytest.raises(InvalidInputError, match="on_conflict must be 'wait', 'raise' or 'fork'"):
        world.saver(on_conflict="error")


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_a_fork_from_a_pruned_checkpoint_does_not_replace_the_thread(world, kind, durability):
    saver = world.saver()
    app = chat(saver, kind)
    say(app, "a")
    after_a = app.get_state(thread()).config
    say(app, "b")
    saver.prune(["t"])

    with pytest.raises(ThreadChangedError, match="may have been pruned"):
        say(app, "edited", after_a, durability=durability)

    say(app, "c")
    assert said(chat(world.saver(), kind)) == dialogue("a", "b", "c")


def test_a_checkpoint_whose_parent_was_pruned_can_be_copied_and_replayed(world):
    saver = world.saver()
    app = chat(saver)
    say(app, "a")
    saver.prune(["t"])
    after_a = app.get_state(thread()).config
    say(app, "b")

    app.update_state(after_a, None, as_node="__copy__")
    assert said(app) == dialogue("a")
    say(app, "c", after_a)
    assert said(app) == dialogue("a", "c")


def test_a_refused_update_does_not_enter_the_history_of_a_delta_channel(world):
    """A `Command` is stored as a write of the last checkpoint, which the winner has built on."""
    winner = chat(world.saver(), "delta")
    say(winner, "a")
    loser = overtaken(world.saver(), lambda: say(winner, "b"))

    with pytest.raises(ThreadChangedError):
        chat(loser, "delta").invoke(
            Command(update={"messages": [AIMessage("late")]}, goto="answer"), thread()
        )

    assert said(chat(world.saver(), "delta")) == dialogue("a", "b")
