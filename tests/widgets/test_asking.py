"""From a script to nvFuser's log and the fault in it. Recorded answers stand in for the real compiler."""

import threading

import pytest

import workbench as wb
from support.clicking import a_step, card, enter, expect, press
from support.driving import ask, send
from support.failures import SCRIPT, TABLES, failed_log
from support.light_host import shown
from workbench.inspector import raise_if_cancelled

OLD = "0.2.27"


@pytest.fixture
def nvfuser(monkeypatch):
    """It answers once the event is set, as it is at first."""
    may_answer = threading.Event()

    def recorded(fusion, card, python, progress):
        progress("Segmenting")
        while not may_answer.wait(0.01):
            raise_if_cancelled()
        return wb.paste(failed_log("tables_asked_2025" if python == OLD else "tables_asked"))

    may_answer.set()
    monkeypatch.setattr(wb.Fusion, "ask_nvfuser", recorded)
    monkeypatch.setattr("workbench.compilers.nvfuser.installed", lambda: {"0.2.36": None, OLD: None})
    return may_answer


@pytest.fixture
def f(request):
    text = getattr(request, "param", TABLES)
    return wb.paste(text) if text else wb.Fusion()


def put_question(bench, release=None):
    send(bench, "stage", do="ask_nvfuser", card="H100", release=release)
    return bench._asking.question.thread


def answered(bench, release=None):
    put_question(bench, release).join()
    send(bench, "stage", do="take_answer", unasked=True)


@pytest.mark.browser
@pytest.mark.parametrize("f", [""], indirect=True, ids=["empty"])
def test_from_a_paste_to_the_uninlined_producer_by_clicks(browser, bench, nvfuser):
    with shown(browser, bench) as page:
        press(page, "paste")
        enter(page, "Read paste", text=f"This fails to compile.\n\n{TABLES}")
        banner = page.locator(".wb-failure")
        expect(banner).to_contain_text("Only the workbench's own schedule was checked")

        nvfuser.clear()
        page.get_by_text("Ask a compiler", exact=True).click()
        page.get_by_label("Release").select_option(OLD)
        press(page, "Ask for H100")
        expect(page.locator(".wb-asking")).to_contain_text("Segmenting")
        nvfuser.set()

        expect(banner).to_contain_text("Inconsistent parallelization found between TV1")
        expect(banner).to_contain_text("T1 is not inlined")
        expect(page.locator(".wb-stage-heading[aria-current]")).to_contain_text("failed")
        expect(page.locator(".wb-why")).to_contain_text("sync is missing between T1 and T4")
        expect(card(page, "T4")).to_contain_class("is-blamed")

        with a_step(page):
            page.locator(".wb-why .wb-fix").first.click()
        expect(banner).to_contain_text("nvFuser has not seen this changed one")
        with a_step(page):
            page.locator('[data-kind="segmenter"] .wb-stage-title').click()
        expect(page.locator(".wb-stage-notes", has_text="The cuts")).to_contain_text("No matmul patterns")
        press(page, "Go to the failure")
        expect(banner).to_contain_text("T1 is not inlined")
        page.locator(".wb-step-list > .wb-branch").first.click()
        expect(banner).to_contain_text("This fails to compile")


def test_an_answer_waits_for_a_user_who_has_moved_on_and_keeps_their_work(bench, f, nvfuser):
    nvfuser.clear()
    thread = put_question(bench)
    f.outputs[0].split(1, 5)
    work = f.step
    nvfuser.set()
    thread.join()
    send(bench, "stage", do="take_answer", unasked=True)
    assert (f.step, bench._view.asking["is_answered"], bench._view.log) == (work, True, None)

    send(bench, "stage", do="take_answer")
    assert bench._view.asking is None
    assert bench._view.log["name"].startswith("nvFuser 0.2.36")
    send(bench, "undo")
    assert (f.step, len(f.outputs[0].loop_domain)) == (work, 3)


def test_a_cancelled_question_ends_and_changes_nothing(bench, f, nvfuser):
    nvfuser.clear()
    before, thread = f.step, put_question(bench)
    send(bench, "stage", do="drop_answer")
    thread.join()
    assert (bench._view.asking, f.step) == (None, before)


def test_with_no_nvfuser_the_install_command_is_shown(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("WORKBENCH_NVFUSER_PYTHON", str(tmp_path / "no-python"))
    put_question(bench).join()
    assert "workbench nvfuser install" in bench._view.asking["problem"]["text"]


def test_two_releases_are_compared(bench, f, nvfuser):
    answered(bench, OLD)
    answered(bench)
    shown = ask(bench, "comparison", listing="loop_nest", left=None, right=f.step)
    labels = [dict(shown["steps"])[step] for step in shown["chosen"]]
    assert [label[:14] for label in labels] == ["nvFuser 0.2.27", "nvFuser 0.2.36"]
    assert all(shown["differing"])


@pytest.mark.parametrize("f", [failed_log("tables_among_segments_2025")], indirect=True, ids=["log"])
def test_the_outline_has_each_stage_with_what_the_log_says_of_it(bench, f):
    stages = {stage["title"]: stage for stage in bench._view.log["stages"]}
    assert [title for title, stage in stages.items() if stage["failure"]] == ["kernel 3 (pointwise)"]
    assert [step for stage in stages.values() for step in stage["steps"]] == list(range(1, f.step + 1))
    details = {title: ask(bench, "log_stage", number=stage["number"]) for title, stage in stages.items()}
    assert details["MarkAliasesPreparePass"]["change"]
    assert [label for label, _ in details["the segmenter"]["cuts"]] == [
        "1: reduction",
        "2: reduction",
        "3: pointwise",
    ]
    assert details["the segmenter"]["attempts"][0]["accepted"] is None
    assert "Red On Slow Dim" in details["kernel 1 (reduction)"]["parameters"]
    assert "__global__" in details["kernel 1 (reduction)"]["cuda"]


@pytest.mark.parametrize("f", [f"{SCRIPT}\nRuntimeError: No scheduler."], indirect=True, ids=["script"])
def test_a_run_of_a_script_that_quotes_an_error_says_what_was_checked(bench):
    [error] = bench._view.failure["errors"]
    assert (error["quote"], error["offers_asking"]) == ("No scheduler.", True)
    assert bench._view.source[6]["mark"] == ("error", "No scheduler.")
    bench.run()
    assert "only the workbench's own schedule was checked" in bench._view.results["summary"]
