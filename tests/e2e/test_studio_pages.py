"""The studio in a browser, worked by the keyboard."""

import re

import pytest
from auto_cases import RESNET, exchange, make_chat_model, write_chats
from browser import browsing
from commands import ROOT, printed, read_json, write_rows
from image_cases import write_digits
from selenium.webdriver.common.keys import Keys
from studios import eventually, studio_in

MARKUP = "<img src=x onerror=alert(1)>"
WEB = ROOT / "src/apps/studio/web"
CHARTS_ARE_LEGIBLE = """
    const boxes = (tag) => [...document.querySelectorAll(`.chart ${tag}`)].map((e) => e.getBBox());
    return boxes("text").every((box) => box.x >= 0 && box.x + box.width <= 540)
        && boxes("polyline").filter((box) => box.width > 50).length == 2;
"""


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    return make_chat_model(tmp_path_factory.mktemp("tiny-chat"))


def test_from_a_dropped_file_to_an_answer_and_an_export(chat_model, tmp_path):
    rows = [dict(messages=exchange(f"Ship {i}? {MARKUP}", "Ahoy there!")) for i in range(60)]
    data, workspace = write_rows(tmp_path / "ships.jsonl", rows + rows[:2]), tmp_path / "workspace"
    with (
        studio_in(workspace, "--model", chat_model) as studio,
        browsing(studio.address, tmp_path) as page,
    ):
        page.shows("There is no data here yet.")
        assert "token" not in page.driver.current_url
        page.photograph("empty")
        page.drop(data)
        page.shows("Repeated rows are left out: 2.")
        page.shows(MARKUP, ".samples")
        assert page.text("mark") == "Ahoy there!<|im_end|>"
        assert page.driver.execute_script("return document.querySelector('main img')") is None

        page.enter("Learning rate", "fast")
        page.shows("learning_rate", "[role=alert]")
        page.enter("Learning rate", "1e-2")
        page.shows("Estimated memory")
        page.shows("learning_rate=1e-2")
        page.photograph("data")
        page.press("Start training")
        page.shows("Finished")
        assert len(page.find("polyline").get_attribute("points").split()) == 60

        page.tab_to("Your message")
        page.type(f"Ship 99? {MARKUP}", Keys.ENTER)
        page.shows("proa generate", "#base")
        assert page.text("#tuned .answer") == "Ahoy there!" != page.text("#base .answer")

        page.press("Export")
        page.shows("Written to exports/ships")
        page.photograph("run")
        page.press("config.json")
        eventually((tmp_path / "config.json").exists)
        assert page.faults() == []
    assert read_json(tmp_path / "config.json")["model_type"] == "llama"
    words = ["--prompt", f"Ship 99? {MARKUP}", "--temperature", 0]
    assert printed("generate", workspace / "exports/ships", *words)[0]["text"] == "Ahoy there!"


def test_a_run_with_metrics_shows_its_worst_answers_as_text(chat_model, tmp_path):
    write_rows(tmp_path / "rows.jsonl", [dict(messages=exchange(f"Ship? {MARKUP}", MARKUP))] * 2)
    recipe = dict(model_name_or_path=str(chat_model), max_steps=2, max_completion_length=8)
    recipe |= dict(train_dataset_path="rows.jsonl", eval_dataset_path="rows.jsonl")
    with (
        studio_in(tmp_path, "--model", chat_model) as studio,
        browsing(studio.address, tmp_path) as page,
    ):
        studio.ask("POST", "runs", name="scored", recipe=recipe | dict(metrics="exact_match"))
        page.press("Runs")
        page.shows("runs/scored")
        page.press("runs/scored")
        page.shows("Worst answers")
        page.shows("exact_match\t0.0000 (0.0000 to 0.6576)")  # Wilson's interval for 0 of 2.
        page.shows(MARKUP, ".reply")
        page.photograph("replies")
        assert page.driver.execute_script("return document.querySelector('main img')") is None
        assert page.faults() == []


def test_a_dropped_folder_of_images(tmp_path):
    digits = write_digits(tmp_path / "digits", 12)
    with (
        studio_in(tmp_path / "workspace", "--model", RESNET) as studio,
        browsing(studio.address, tmp_path) as page,
    ):
        page.drop(digits)
        page.shows("Image classification")
        assert eventually(lambda: page.find(".samples img").get_property("naturalWidth")) > 8
        page.shows("Estimated time")
        page.photograph("images")
        page.press("Start training")
        page.shows("Finished")
        page.find("input[type=file]").send_keys(str(digits / "1/0.png"))
        page.press("Ask both")
        page.shows("proa predict", "#base")
        [wanted] = printed("predict", tmp_path / "workspace/runs/digits", digits / "1/0.png")
        assert page.text("#tuned .bars").split()[:2] == [wanted["label"], f"{wanted['score']:.1%}"]
        page.photograph("classifier")
        assert page.faults() == []


def test_stopping_resuming_and_comparing_in_chinese_and_dark(chat_model, tmp_path):
    write_chats(tmp_path / "chats.jsonl")
    keys = dict(
        model_name_or_path=str(chat_model), train_dataset_path="chats.jsonl", logging_steps=1
    )
    with (
        studio_in(tmp_path, "--model", chat_model) as studio,
        browsing(studio.address, tmp_path) as page,
    ):
        page.press("Runs")
        page.shows("There are no runs yet")
        page.press("Theme", Keys.END)
        page.press("Language", Keys.END)
        page.shows("还没有训练记录")
        assert page.find("body").value_of_css_property("background-color") == "rgba(16, 20, 24, 1)"

        studio.ended(
            studio.ask("POST", "runs", name="short", recipe=keys | dict(max_steps=40))["path"]
        )
        studio.ask(
            "POST", "runs", name="long", recipe=keys | dict(max_steps=10**5, learning_rate=1e-3)
        )
        page.shows("runs/long")
        page.press("runs/long")
        for _ in range(2):
            page.shows("剩余时间")
            page.press("停止")
            page.shows("已停止")
            page.photograph("stopped")
            assert page.driver.execute_script(CHARTS_ARE_LEGIBLE)
            if "resuming from" not in studio.ask("GET", "run", run="runs/long")["log"]:
                page.press("继续训练")
                studio.run_when("runs/long", lambda run: "resuming from" in run["log"])

        page.press("训练记录")
        page.shows("runs/short")
        page.press("对比 runs/long", Keys.SPACE)
        page.press("对比 runs/short", Keys.SPACE)
        page.photograph("runs")
        page.press("对比训练")
        page.shows("learning_rate\t0.001\t")
        page.photograph("compare")
        assert page.faults() == []


def test_bad_data_and_a_closed_studio_are_explained(tmp_path):
    (tmp_path / "notes.csv").write_text("text,label\nonly,one\n")
    with browsing("about:blank", tmp_path) as page:
        with studio_in(tmp_path / "workspace") as studio:
            page.driver.get(studio.address)
            page.drop(tmp_path / "notes.csv")
            page.shows("at least 5 are needed", "[role=alert]")
            page.photograph("error")
            page.press("Runs")
            page.shows("There are no runs yet")
        page.shows("The studio does not answer", "[role=alert]")


def test_every_sentence_and_finding_has_both_languages():
    texts = dict(
        re.findall(r'^  "([^"]+)": \[\s*(".*",\s*".*")', (WEB / "text.js").read_text(), re.M)
    )
    scripts = "".join(file.read_text() for file in WEB.glob("*.js"))
    checks = "".join(file.read_text() for file in (ROOT / "src/apps/auto").glob("*.cpp"))
    kinds = re.findall(r'findings_?\.(?:count|remark)\(\s*"(\w+)"', checks)
    assert len(kinds) > 10
    assert {
        *re.findall(r'\bt\("([^"]+)"', scripts),
        *(f"finding.{kind}" for kind in kinds),
    } <= texts.keys()
    assert not re.search("innerHTML|insertAdjacentHTML|https://", scripts)
