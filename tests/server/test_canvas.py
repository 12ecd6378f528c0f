"""The canvas in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.server import graphs
from tests.server.serving import DOORKEY, serve_command
from tests.waiting import eventually
from wireloop import Graph

MARKUP = "<img src=x onerror=\"document.title='broken'\"><b>bold</b>"


def card(page, node_id):
    return page.locator(f'[data-node="{node_id}"]')


def select(page, node_id):
    card(page, node_id).locator("header").click()
    return page.get_by_label("Inspector")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def has_status(page, status):
    expect(page.get_by_role("status")).to_have_text(status)


def last_step(page):
    return int(page.get_by_label("Timeline").get_attribute("max"))


def wire(page, source, output, target, input):
    ends = [
        card(page, node).locator(f'.{side}[data-handleid="{port}"]')
        for node, side, port in ((source, "source", output), (target, "target", input))
    ]
    ends[0].drag_to(ends[1], steps=4)


def picture_at(server, step):
    thread_id = server.get("/server")["current_thread"]
    viewers = {
        entry["node_id"]: entry["fields"]
        for entry in server.get(f"/threads/{thread_id}/steps/{step}")["viewers"]
    }
    return f"data:image/png;base64,{viewers['view']['image']['png']}"


def save(page, path):
    before = path.read_text() if path.exists() else None
    press(page, "Save")
    return json.loads(
        eventually(lambda: path.exists() and path.read_text(), lambda text: text and text != before)
    )


def test_play_pause_go_back_ten_steps_change_a_setting_and_play_on(serve, page):
    server = serve([DOORKEY[0]], nodes=[str(DOORKEY[2])])
    page.goto(server.address)
    expect(select(page, "plan")).to_contain_text("Waits for 'pose' from Observe")
    assert "token" not in page.url
    page.get_by_label("Speed").select_option("Slow")
    press(page, "Play")
    world = card(page, "view").locator("img")
    expect(world).to_be_visible()
    press(page, "Pause")
    has_status(page, "paused")
    while (step := last_step(page)) < 12:
        press(page, "Step")
        expect(page.get_by_label("Timeline")).to_have_attribute("max", str(step + 1))
        has_status(page, "paused")
    expect(page.get_by_label("Inspector")).to_contain_text("12 firings")
    expect(world).to_have_attribute("src", picture_at(server, 12))

    page.get_by_label("Timeline").fill("2")
    expect(page.get_by_label("Activity in step 2")).to_contain_text("thought")
    assert picture_at(server, 2) != picture_at(server, 12)
    expect(world).to_have_attribute("src", picture_at(server, 2))
    press(page, "Rewind here")
    expect(page.get_by_label("Timeline")).to_have_attribute("max", "2")
    page.get_by_label("turns").select_option("left only")
    page.get_by_label("Speed").select_option("Full speed")
    press(page, "Play")
    has_status(page, "done")
    expect(card(page, "result")).to_contain_text("success")

    thread_id = server.get("/server")["current_thread"]
    assert server.get(f"/threads/{thread_id}")["outputs"]["success"] is True
    steps = server.get(f"/threads/{thread_id}/history")["steps"][3:]
    actions = [
        dict(t["writes"])["out/plan/action"] for step in steps for t in step["tasks"] if t["node"] == "plan"
    ]
    assert 0 in actions and 1 not in actions  # It turned left, and never right.


def test_a_graph_is_built_saved_and_run_from_an_empty_canvas(serve, page, tmp_path):
    page.goto(serve(["new.json"]).address)
    palette, wires = page.get_by_label("Palette"), page.locator(".react-flow__edge")
    palette.get_by_role("button", name="served__constant").click()
    page.get_by_label("value", exact=True).fill("42")
    palette.get_by_role("button", name="textParse").click()
    expect(card(page, "textParse_0").locator(".badge")).to_have_attribute(
        "title", re.compile("requires the input")
    )
    wire(page, "served__constant_0", "flag", "textParse_0", "text")
    expect(page.get_by_role("alert")).to_contain_text("'flag' gives BOOL, but 'text' takes TEXT")
    wire(page, "served__constant_0", "text", "textParse_0", "text")
    expect(card(page, "textParse_0").locator(".badge")).to_have_count(0)

    select(page, "textParse_0")
    page.keyboard.press("Delete")
    expect(wires).to_have_count(0)
    page.keyboard.press("Control+z")
    expect(wires).to_have_count(1)
    press(page, "Redo")
    expect(card(page, "textParse_0")).to_have_count(0)

    palette.get_by_role("button", name="graphOut").drag_to(page.locator(".react-flow__pane"))
    page.get_by_label("portName").fill("answer")
    wire(page, "served__constant_0", "value", "graphOut_0", "value")
    save(page, tmp_path / "new.json")
    assert Graph.load(tmp_path / "new.json").run().outputs == {"answer": 42}
    press(page, "Play")
    has_status(page, "done")
    page.locator(".react-flow__pane").click(position={"x": 20, "y": 20})
    expect(page.get_by_label("Outputs")).to_contain_text("answer42")


def test_a_hook_added_in_the_panel_is_saved_and_runs(serve, page, tmp_path):
    path = graphs.counter(1).save(tmp_path / "g.json")
    kept = '"mine": {"big": 9007199254740993, "x": 1.0},'
    path.write_text(path.read_text().replace("{", "{" + kept, 1))
    page.goto(serve([path], allow_hooks=True).address)
    select(page, "count")
    press(page, "Add hook")
    page.get_by_label("Hook event").select_option("PostNodeExecute")
    page.get_by_label("Hook command").fill("tee -a hooks.log")
    saved = save(page, path)
    count = next(node for node in saved["nodes"] if node["id"] == "count")
    assert count["config"]["hooks"] == [{"event": "PostNodeExecute", "command": "tee -a hooks.log"}]
    assert repr(saved["mine"]) == "{'big': 9007199254740993, 'x': 1.0}"
    press(page, "Play")
    has_status(page, "done")
    line = json.loads((tmp_path / "hooks.log").read_text())
    assert (line["event"], line["node_id"], line["outputs"]["n"]) == ("PostNodeExecute", "count", 1)


def test_without_leave_the_panel_says_that_hooks_do_not_run(serve, page, tmp_path):
    page.goto(serve([graphs.counter().save(tmp_path / "g.json")]).address)
    expect(select(page, "count")).to_contain_text("Hooks run only under --allow-hooks")
    press(page, "Add hook")
    page.get_by_label("Hook command").fill("tee -a hooks.log")
    press(page, "Play")
    expect(page.get_by_role("alert")).to_contain_text("--allow-hooks")
    assert not (tmp_path / "hooks.log").exists()


def test_a_save_over_a_changed_file_is_refused(serve, page, tmp_path):
    path = graphs.counter().save(tmp_path / "g.json")
    page.goto(serve([path]).address)
    select(page, "count").get_by_label("label").fill("Mine")
    theirs = graphs.counter(9).save(path).read_text()
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed on disk")
    assert path.read_text() == theirs


def test_an_approval_on_a_state_graph_is_answered_and_a_fork_answers_otherwise(serve, page):
    page.goto(serve({"orders": graphs.approval()}).address)
    page.get_by_label("item", exact=True).fill("tea")
    press(page, "Play")
    expect(page.get_by_label("Question")).to_contain_text("Buy tea?")
    expect(card(page, "review")).to_have_attribute("data-state", "waiting")
    press(page, "Yes")
    has_status(page, "done")
    expect(page.get_by_label("Outputs")).to_contain_text("bought")

    page.get_by_label("Timeline").fill("1")
    expect(page.locator(".changed")).to_have_text("Changed log")
    press(page, "Fork here")
    has_status(page, "paused")
    press(page, "Play")
    page.get_by_label("Answer", exact=True).fill("false")
    press(page, "Send")
    expect(page.get_by_label("Outputs")).to_contain_text("refused")

    press(page, "Threads")
    page.get_by_label("Threads").get_by_role("button").nth(1).click()
    expect(page.get_by_label("Outputs")).to_contain_text("bought")


def test_a_run_shows_only_on_its_own_graph(serve, page):
    server = serve({"count": graphs.counter(1), "orders": graphs.approval()})
    server.post("/threads", graph="orders", inputs={"item": "tea"}, current=True, wait=True)
    page.goto(f"{server.base}/?graph=count#token={server.token}")
    page.wait_for_load_state("networkidle")
    expect(page.locator(".timeline")).to_have_text("Press Play to start a run.")
    page.get_by_label("Graph", exact=True).select_option("orders")
    expect(page.get_by_label("Question")).to_contain_text("Buy tea?")


def test_a_reload_in_mid_run_comes_back_to_the_run(serve, page):
    page.goto(serve({"g": graphs.filming(4, gated=True)}).address)
    press(page, "Play")
    graphs.gate.release(2)
    expect(card(page, "log")).to_contain_text("at 2")
    page.reload()
    has_status(page, "running")
    expect(card(page, "count")).to_have_attribute("data-state", "running")
    expect(card(page, "log")).to_contain_text("at 2")
    expect(card(page, "view").locator("img")).to_be_visible()
    expect(card(page, "path").get_by_label("Trajectory")).to_be_visible()
    graphs.gate.release(2)
    has_status(page, "done")
    expect(card(page, "log")).to_contain_text("at 4")


def test_tokens_show_as_they_stream_without_those_of_a_failed_attempt(serve, page):
    page.goto(serve({"g": graphs.single("served__speak", gated=True)}).address)
    inspector = select(page, "only")
    press(page, "Play")
    expect(inspector).to_contain_text("try 2")
    expect(inspector).to_contain_text("1 retry")
    expect(inspector).not_to_contain_text("try 1")
    graphs.gate.release()
    expect(inspector).to_contain_text("try 2, done")


@pytest.mark.parametrize(
    ("node_type", "told"), [("served__fail", "<b>motor</b>"), ("served__lock", "handle")]
)
def test_a_failure_or_an_unstorable_value_is_told_on_the_page(serve, page, node_type, told):
    page.goto(serve({"g": graphs.single(node_type)}).address)
    press(page, "Play")
    expect(page.locator(".messages")).to_contain_text(told)


def test_markup_in_a_label_or_an_output_stays_text(serve, page, tmp_path):
    g = Graph(name=MARKUP, description=MARKUP)
    g.add("served__constant", id="source", value=MARKUP).out("text") >> g.add("textViewer", id="view").in_(
        "text"
    )
    g.add("note", id="note", markdown=MARKUP)
    definition = g.to_dict()
    definition["nodes"][0]["label"] = MARKUP
    (tmp_path / "g.json").write_text(json.dumps(definition))
    page.goto(serve(["g.json"]).address)
    press(page, "Play")
    for node_id in ("source", "view", "note"):
        expect(card(page, node_id)).to_contain_text(MARKUP)
    expect(select(page, "source").get_by_label("Activity")).to_contain_text(MARKUP)
    assert page.locator("img[src=x], b:text-is('bold')").count() == 0


def test_a_composite_opens_and_saved_positions_are_kept(serve, page, tmp_path):
    g = Graph(name="outer")
    g.composite("box", graphs.counter(2)).out("result") >> g.graph_out("result").in_("value")
    definition = g.to_dict()
    definition["nodes"][0]["position"] = {"x": 310.0, "y": -70}
    (tmp_path / "g.json").write_text(json.dumps(definition))
    page.goto(serve(["g.json"]).address)
    expect(card(page, "box").locator("..")).to_have_attribute(
        "style", re.compile(r"translate\(310px, -70px\)")
    )
    expect(card(page, "out_result")).to_be_visible()
    press(page, "Play")
    has_status(page, "done")
    card(page, "box").dblclick()
    expect(card(page, "box__count").locator(".firings")).to_have_text("2")
    expect(page.locator(".loop")).to_have_count(1)
    expect(page.locator(".card.container")).to_contain_text("[1,2]")
    press(page, "outer")
    expect(card(page, "box")).to_be_visible()


def test_the_page_without_its_token_says_what_to_do(serve, page):
    page.goto(serve().base)
    expect(page.get_by_role("alert")).to_contain_text("Open the whole address")


def test_a_dragged_node_keeps_its_place_and_a_loop_and_a_container_can_be_added(serve, page, tmp_path):
    path = graphs.counter().save(tmp_path / "g.json")
    page.goto(serve([path]).address)
    card(page, "log").locator("header").drag_to(
        page.locator(".react-flow__pane"), target_position={"x": 300, "y": 90}, steps=4
    )
    positions = {node["id"]: node["position"] for node in save(page, path)["nodes"]}
    assert min(positions, key=lambda id: positions[id]["y"]) == "log"
    assert len({(place["x"], place["y"]) for place in positions.values()}) == len(positions)

    press(page, "Nodes")
    for item in ("Loop", "Container"):
        page.get_by_label("Palette").get_by_role("button", name=item).click()
    expect(page.locator(".loop")).to_have_count(2)
    select(page, "count").get_by_label("state_0").check()
    saved = save(page, path)
    assert [grant["container_id"] for grant in saved["access_grants"]] == ["memory", "state_0"]
    assert saved["nodes"][-1]["config"]["pairedWith"] == saved["nodes"][-2]["id"]


def hold(page, method, pattern):
    """Keep such requests from the server until the test lets them `continue_`."""
    held = []
    page.route(
        pattern, lambda route: held.append(route) if route.request.method == method else route.fallback()
    )
    return held


def let_go(page, held):
    eventually(lambda: page.evaluate("0") or held, bool)
    held.pop(0).continue_()


def test_a_double_click_on_play_starts_one_run(serve, page):
    server = serve({"g": graphs.counter(1)})
    page.goto(server.address)
    held = hold(page, "POST", "**/api/threads")
    page.get_by_role("button", name="Play").dblclick()
    let_go(page, held)
    has_status(page, "done")
    assert (held, len(server.get("/threads")["threads"])) == ([], 1)


def test_a_save_made_during_another_is_not_taken_for_a_change_on_disk(serve, page, tmp_path):
    path = graphs.counter().save(tmp_path / "g.json")
    page.goto(serve([path]).address)
    held = hold(page, "PUT", "**/api/graphs/*")
    label = select(page, "count").get_by_label("label")
    for text in ("First", "Second"):
        label.fill(text)
        page.keyboard.press("Control+s")
    let_go(page, held)
    let_go(page, held)
    expect(page.get_by_role("button", name="Save")).to_be_disabled()
    assert "Second" in path.read_text()


def test_the_first_edit_of_another_graph_can_be_undone(serve, page, tmp_path):
    page.goto(serve([graphs.counter().save(tmp_path / name) for name in ("a.json", "b.json")]).address)
    page.on("dialog", lambda dialog: dialog.accept())
    select(page, "count").get_by_label("label").fill("In a")
    page.get_by_label("Graph", exact=True).select_option("b.json")
    expect(card(page, "count")).not_to_contain_text("In a")
    select(page, "count").get_by_label("label").fill("In b")
    expect(page.get_by_role("button", name="Undo")).to_be_enabled()


def test_undo_works_from_a_checkbox(serve, page, tmp_path):
    page.goto(serve([graphs.counter().save(tmp_path / "g.json")]).address)
    grant = select(page, "count").get_by_label("Memory")
    grant.uncheck()
    page.keyboard.press("Control+z")
    expect(grant).to_be_checked()


def test_adding_to_a_graph_without_positions_moves_no_card_and_shows_all_that_is_added(serve, page, tmp_path):
    page.goto(serve([graphs.single("served__constant").save(tmp_path / "g.json")]).address)
    placed = card(page, "only").locator("..")
    before = placed.evaluate("element => element.style.transform")
    press(page, "Nodes")
    for _ in range(4):
        page.get_by_label("Palette").get_by_role("button", name="Loop").click()
    expect(card(page, "iterOut_3")).to_be_in_viewport(ratio=0.9)
    assert placed.evaluate("element => element.style.transform") == before


def test_a_choice_among_numbers_is_saved_as_a_number(serve, page, tmp_path):
    path = graphs.single("served__constant").save(tmp_path / "g.json")
    page.goto(serve([path]).address)
    select(page, "only").get_by_label("size").select_option("2")
    assert save(page, path)["nodes"][0]["config"]["size"] == 2


def test_a_rewind_that_ends_at_the_same_step_shows_the_new_state(serve, page):
    server = serve({"g": graphs.tally(9)})
    server.post("/threads", thread_id="t", inputs={"n": 0}, steps=2, current=True, wait=True)
    page.goto(server.address)
    state = page.get_by_label("State after step 2").locator(".literal")
    expect(state).to_have_text("2")
    server.post("/threads/t/resume", from_step=1, steps=0)
    expect(state).to_have_text("1")


def test_a_page_whose_server_now_has_another_token_says_so(browser, tmp_path):
    served = [graphs.counter(1).save(tmp_path / "g.json"), "--nodes", graphs.__name__]
    with browser.new_page() as page:
        with serve_command(tmp_path, *served) as server:
            page.goto(server.address)
            press(page, "Play")
            has_status(page, "done")
        expect(page.locator(".messages")).to_contain_text("out of reach")
        with serve_command(tmp_path, *served, "--port", server.base.rpartition(":")[2]) as server:
            expect(page.locator(".messages")).to_contain_text("Open the whole address")
            page.goto(page.url + f"#token={server.token}")
            expect(page.locator(".messages")).to_be_empty()
            has_status(page, "done")


def test_an_odd_value_does_not_take_the_page_and_its_edits_down(serve, page, tmp_path):
    g = graphs.single("served__constant", value={"__type": "points", "points": [None]})
    g.add("note", id="note", markdown=1.0)
    page.goto(serve([g.save(tmp_path / "g.json")]).address)
    expect(card(page, "note")).to_contain_text("1.0")
    press(page, "Play")
    expect(page.get_by_label("Outputs")).to_contain_text("__type")


def test_a_question_shows_a_large_integer_exactly(serve, page):
    page.goto(serve({"g": graphs.single("served__ask")}).address)
    page.get_by_label("n", exact=True).fill("9007199254740993")
    press(page, "Play")
    expect(page.get_by_label("Question")).to_contain_text("9007199254740993")


def test_a_narrow_window_keeps_every_control_in_reach(serve, page, tmp_path):
    page.set_viewport_size({"width": 720, "height": 700})
    page.goto(serve([graphs.counter().save(tmp_path / "g.json")]).address)
    for name in ("Play", "Save", "Side panel"):
        expect(page.get_by_role("button", name=name)).to_be_in_viewport(ratio=1)
