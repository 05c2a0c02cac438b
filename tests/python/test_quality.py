"""opdiff quality: its statistics against SciPy's, its verdicts, and the files that it reads."""

import json
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

BEFORE = [0.712, 0.718, 0.709, 0.715, 0.711]


@pytest.fixture
def quality(opdiff_command, tmp_path):
    """Saves each side, as JSON unless it is text or bytes, and gives the report or the error."""

    def run(before, after, options, status):
        for name, content in (("before", before), ("after", after)):
            data = content if isinstance(content, str | bytes) else json.dumps(content)
            (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        done = opdiff_command("quality", "before", "after", "--json", "-", *options.split())
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if done.stdout else done.stderr

    return run


def moved(by, scores=BEFORE):
    return [score + by for score in scores]


@pytest.mark.parametrize(("confidence", "count"), [(0.95, 1), (0.999, 1), (0.9, 40)])
def test_intervals_are_welchs(quality, confidence, count):
    random = np.random.default_rng(count)
    before, after = (
        {
            f"m{i}": list(random.normal(50, random.uniform(0.01, 3), random.choice([3, 4, 9, 500])))
            for i in range(count)
        }
        for _ in range(2)
    )
    report = quality(before, after, f"--confidence {confidence}", 2)
    assert len(report["metrics"]) == count
    for metric in report["metrics"]:
        a, b = before[metric["name"]], after[metric["name"]]
        test = stats.ttest_ind(b, a, equal_var=False)
        interval = test.confidence_interval(1 - (1 - confidence) / count)
        assert metric["interval"] == pytest.approx(interval, rel=1e-9)
        assert metric["before"]["deviation"] == pytest.approx(np.std(a, ddof=1), rel=1e-9)
        assert "--allow" in metric["reason"]


@pytest.mark.parametrize(
    ("name", "change", "options", "status", "difference"),
    [
        ("acc", 0, "--allow 1pp", 0, "none shown"),
        ("acc", -0.01, "--allow 2pp", 0, "unresolved"),
        ("acc", -0.01, "--allow 1pp", 2, "unresolved"),
        ("acc", -0.02, "--allow 0.01", 1, "unresolved"),
        ("acc", -0.02, "--allow 1%", 1, "unresolved"),
        ("acc", -0.02, "--allow acc=5% --allow 1%", 0, "unresolved"),
        ("acc", 0.02, "--allow 1pp", 0, "unresolved"),
        ("Eval loss", 0.02, "--allow 1pp", 1, "unresolved"),
        ("Eval loss", -0.02, "--allow 1pp", 0, "unresolved"),
        ("gsm8k", -0.02, "--allow 1pp", 1, "unresolved"),
        ("gsm8k", 0.02, "--allow 1pp", 1, "unresolved"),
        ("gsm8k", 0.02, "--allow 1pp --higher-is-better GSM8K", 0, "unresolved"),
        ("gsm8k", -0.02, "--allow 1pp --lower-is-better gsm*", 0, "unresolved"),
    ],
)
def test_verdicts(quality, name, change, options, status, difference):
    report = quality({name: BEFORE}, {name: moved(change)}, options, status)
    assert report["metrics"][0]["difference"] == difference
    assert "detect a fault and do not locate it" in report["notes"][0]


def test_too_few_repeats_cannot_judge(quality):
    assert "needs 3 of each" in quality(BEFORE, [0.1, 0.1], "--allow 1pp", 2)["summary"]
    summary = quality(BEFORE, BEFORE, "--allow 0.2pp", 2)["summary"]
    assert "too few repeats cannot judge" in summary
    repeats = int(summary.split("about ")[1].split()[0])
    width = stats.t.isf(0.025, 2 * repeats - 2) * np.std(BEFORE, ddof=1) * (2 / repeats) ** 0.5
    assert 0.0018 < width < 0.002


def test_repeats_with_no_spread_are_exact(quality):
    report = quality({"acc": [0.71] * 3}, {"acc": [0.70] * 3}, "--allow 0.01", 0)
    assert report["metrics"][0]["interval"] == pytest.approx([-0.01, -0.01])
    assert any("same score" in note for note in report["notes"])
    quality({"acc": [0.71] * 3}, {"acc": [0.70] * 3}, "--allow 0.0099", 1)
    quality([0.71] * 3, [0.71] * 3, "--allow 0", 0)


def test_percentages_and_fractions_are_never_mixed_up(quality):
    percentages = [100 * score for score in BEFORE]
    assert (
        "a fraction and a percentage" in quality(BEFORE, percentages, "--allow 1pp", 2)["summary"]
    )
    assert "write 0.5pp or 50pp" in quality(BEFORE, BEFORE, "--allow 0.5", 2)
    assert quality(percentages, percentages, "--allow 1pp", 0)["metrics"][0]["allowance"] == 1
    assert quality(BEFORE, BEFORE, "--allow 1pp", 0)["metrics"][0]["allowance"] == 0.01


def test_only_a_passing_record_explains_a_difference_within_the_allowance(
    quality, opdiff_command, tmp_path
):
    sign = ["signoff", "--target", "cpu", "--op", "glu", "--path", "bf16", "--set", "n=64"]
    sign += ["--set", "rows=8", "--set", "activation=silu"]
    assert opdiff_command(*sign, "--budget", "50%", "--json", "good.json").returncode == 0
    assert opdiff_command(*sign, "--budget", "1e-9", "--json", "bad.json").returncode == 1
    forged = (tmp_path / "bad.json").read_text().replace('"failed"', '"passed"')
    (tmp_path / "forged.json").write_text(forged)
    for change, record, status, difference in [
        (-0.01, "good", 0, "explained"),
        (0, "good", 0, "none shown"),
        (-0.02, "good", 2, "unresolved"),
        (-0.05, "good", 1, "unresolved"),
        (0.05, "good", 0, "unresolved"),
        (-0.01, "bad", 1, "unresolved"),
        (-0.01, "forged", 2, "unresolved"),
    ]:
        options = f"--allow 2pp --signoff {record}.json"
        report = quality({"acc": BEFORE}, {"acc": moved(change)}, options, status)
        assert report["metrics"][0]["difference"] == difference


CLEAN = "run,gsm8k acc,perplexity\n1,0.712,12.31\n2,0.718,12.355\n3,0.709,12.28\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "Excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": "sep=;\n" + EUROPEAN,
    "quoted commas": "\n".join('"' + x.replace(";", '","') + '"' for x in EUROPEAN.splitlines()),
    "titles and means": f"Scores, May,\nModel:,7,\n,,\n{CLEAN},,\nMean,0.713,12.315\nSource: lab\n",
    "typed": " RUN , GSM8K_Acc , Perplexity\r 1 , .712 , 12.31\r\r2,0.718,12.355\r3,0.709,+12.28",
    "percent cells": CLEAN.replace("0.712", "71.2%").replace("0.709", "70.90 %"),
    "percent heading": "gsm8k acc (%),perplexity\n71.2,12.31\n71.8,12.355\n70.9,12.28\n",
    "units": "gsm8k acc,perplexity\n(%),\n71.2,12.31\n71.8,12.355\n70.9,12.28\n",
    "pandas": CLEAN.replace("run", ""),
    "a column a run": "Task,Run 1,Run 2,Run 3,Mean\ngsm8k acc,0.712,0.718,0.709,0.713\n"
    "perplexity,12.31,12.355,12.28,12.315\n",
    "merged cells": "metric,seed,value,notes\ngsm8k acc,1,0.712,ok\n,2,0.718,\n,3,0.709,\n"
    "perplexity,1,12.31,\n,2,12.355,slow\n,3,12.28,\n",
    "JSON": {
        "model": "m",
        "gsm8k acc": [0.712, 0.718, 0.709],
        "perplexity": [12.31, 12.355, 12.28],
    },
    "JSON lines": '{"seed": 1, "gsm8k acc": 0.712, "perplexity": 12.31}\n{"seed": 2, "gsm8k acc": '
    '"0.718", "perplexity": 12.355}\n\n{"perplexity": 12.28, "gsm8k acc": 0.709, "seed": 3}\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_it_is_saved_gives_the_clean_result(quality, form):
    clean = quality(CLEAN, CLEAN, "--allow 3%", 0)
    assert [metric["after"]["scores"] for metric in clean["metrics"]] == [
        [0.712, 0.718, 0.709],
        [12.31, 12.355, 12.28],
    ]
    assert quality(CLEAN, SAVED[form], "--allow 3%", 0) == clean


@pytest.mark.parametrize(
    "text", ["0.5\n0.25\n0.75\n", "0.5, 0.25, 0.75", "0,5\n0,25\n0,75", "Accuracy\n50%\n25%\n75%"]
)
def test_numbers_alone(quality, text):
    (metric,) = quality([1, 1, 1], text, "", 2)["metrics"]
    assert metric["after"]["scores"] == [0.5, 0.25, 0.75]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("score\nNaN\n0.7\n0.7\n0.7\n", "line 2: 'NaN' is not a score"),
        (CLEAN.replace("0.718", "#DIV/0!"), "line 3: '#DIV/0!' is not a score"),
        (CLEAN.replace("0.718", "0,718"), "a decimal comma needs quotes"),
        (CLEAN + "3,0.709,12.28\n", "line 5 has run 3 a second time"),
        (CLEAN + ",0.713,12.3\n", "line 5 names no run"),
        ("run;ppl\n1;12,310\n2;12,355\n", "for decimals or for thousands"),
        ("acc,acc\n1,2\n", "two columns are called 'acc'"),
        ('{"acc": [0.7, NaN]}', "\"NaN\" is not a score for 'acc'"),
        ("PK\x03\x04", "save the sheet as CSV"),
        ("run,acc\n", "it has no scores"),
        ("", "it is empty"),
        pytest.param("acc\n" + "0.5\n" * 600_000, "limit of 2 MiB", id="large"),
    ],
)
def test_a_broken_or_ambiguous_file_is_refused(quality, text, message):
    error = quality(CLEAN, text, "--allow 1%", 2)
    assert error.startswith("opdiff: 'after': ")
    assert message in error


def test_one_file_can_hold_both_sides(opdiff_command, tmp_path):
    pairs = list(zip(BEFORE, moved(-0.05), strict=True))
    for text in [
        "Before,After\n" + "".join(f"{a},{b}\n" for a, b in pairs),
        "when,acc\n" + "".join(f"before,{a}\nafter,{b}\n" for a, b in pairs),
        json.dumps({"before": BEFORE, "after": moved(-0.05)}),
    ]:
        (tmp_path / "both").write_text(text)
        done = opdiff_command("quality", "both", "--allow", "1pp", "--junit", "out.xml")
        assert done.returncode == 1, done.stderr
        assert "-0.05" in done.stdout
        assert ET.parse(tmp_path / "out.xml").find(".//failure") is not None


def test_sides_that_are_swapped_are_refused(quality):
    assert "only the other side's" in quality({"after": BEFORE}, {"before": BEFORE}, "", 2)


def harness_result(seed, change=0.0, shots=5):
    return {
        "results": {
            "group": {" ": " ", "alias": "group"},
            "gsm8k": {
                "alias": " - gsm8k",
                "sample_len": 1319,
                "exact_match,strict-match": BEFORE[seed],
                "exact_match_stderr,strict-match": 0.0125,
            },
            "own": {"drift,none": 9 + BEFORE[seed] + change, "drift_stderr,none": float("nan")},
        },
        "versions": {"gsm8k": 3.0},
        "n-shot": {"gsm8k": shots},
        "higher_is_better": {"gsm8k": {"exact_match": True}, "own": {"drift": False}},
        "config": {"model_args": "api_key=hunter2", "random_seed": seed},
        "date": 1.7e9 + seed,
    }


def test_folders_of_lm_evaluation_harness(opdiff_command, tmp_path):
    def save(side, name, result):
        (tmp_path / side / "model").mkdir(parents=True, exist_ok=True)
        (tmp_path / side / "model" / name).write_text(json.dumps(result))

    def run(*options):
        return opdiff_command("quality", "old", "new", "--allow", "2%", "--json", "-", *options)

    for seed in range(4):
        save("old", f"results_{seed}.json", harness_result(seed))
        save("new", f"results_{seed}.json", harness_result(seed, change=1))
    save("new", "samples_gsm8k_0.jsonl", {"doc_id": 0, "exact_match": 1.0})
    done = run()
    assert done.returncode == 1
    assert "hunter2" not in done.stdout + done.stderr
    assert [
        (metric["name"], metric["better"], metric["verdict"], metric["sampling_error"])
        for metric in json.loads(done.stdout)["metrics"]
    ] == [
        ("gsm8k/exact_match/strict_match", "higher", "passed", 0.0125),
        ("own/drift", "lower", "failed", None),
    ]
    assert run("--metric", "exact_match,strict-match").returncode == 0
    assert "no metric is called 'mmlu'; there are gsm8k/" in run("--metric", "mmlu").stderr
    save("new", "results_4.json", harness_result(4, shots=0))
    assert "n-shot 0 against" in run("--metric", "gsm8k").stderr
    save("new", "results_4.json", harness_result(3, change=1))
    assert "a run that was given already" in run().stderr


HARNESS_TABLE = """hf (pretrained=m,dtype=bfloat16), gen_kwargs: (None), limit: None, batch_size: 8
|  Tasks  |Version|Filter|n-shot| Metric |   |Value |   |Stderr|
|---------|------:|------|-----:|--------|---|-----:|---|-----:|
|all      |      2|none  |      |acc     |↑  |0.4@00|±  |0.0040|
| - arc   |      1|none  |     0|acc     |↑  |0.5@00|±  |0.0100|
|         |       |none  |     0|acc_norm|↑  |0.6@00|±  |   N/A|

|Groups|Version|Filter|n-shot|Metric|   |Value |   |Stderr|
|------|------:|------|------|------|---|-----:|---|-----:|
|all   |      2|none  |      |acc   |↑  |0.4@00|±  | 0.004|
"""


def test_commands_run_in_turns(opdiff_command, tmp_path):
    (tmp_path / "table").write_text(HARNESS_TABLE)

    def run(after, *options):
        before = "printf b >> log; KEY=hunter2 sed s/@/$OPDIFF_REPEAT/ table"
        commands = ["--before-command", before, "--after-command", after]
        return opdiff_command("quality", *commands, "--repeats", 3, "--json", "-", *options)

    after = "printf a >> log; sed s/@/$OPDIFF_REPEAT/ table"
    assert "--allow" in run(after).stderr
    done = run(after, "--allow", "5pp")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "log").read_text() == "bababa"
    assert "hunter2" not in done.stdout + done.stderr
    assert {m["name"]: m["after"]["scores"] for m in json.loads(done.stdout)["metrics"]} == {
        "all/acc": [0.41, 0.42, 0.43],
        "arc/acc": [0.51, 0.52, 0.53],
        "arc/acc_norm": [0.61, 0.62, 0.63],
    }
    done = run("echo no device >&2; exit 3", "--allow", "5pp")
    assert done.returncode == 2
    for text in ("run 1 before: all/acc 0.41", "no device", "run 1 after exited with status 3"):
        assert text in done.stderr


def test_the_example_in_the_docs(opdiff_command, tmp_path):
    page = (Path(__file__).parents[2] / "docs/quality.md").read_text()
    scores, output = (page.split(f"```{kind}\n")[1].split("```")[0] for kind in ("csv", "text"))
    (tmp_path / "scores.csv").write_text(scores)
    command = page.split("```sh\nopdiff ")[1].splitlines()[0]
    assert output in opdiff_command(*command.split()).stdout


RUNS = "seed,acc\n1,0.712\n2,0.716\n3,0.710\n"


@pytest.mark.parametrize(
    "label", ["Standard deviation", "St. Dev.", "SEM", "n", "Mean (n=3)", "Mean score"]
)
def test_a_statistic_is_no_repeat(quality, label):
    report = quality(f"[draft] results\n{RUNS}{label},0.003\n", RUNS, "--allow 2pp", 0)
    assert report["metrics"][0]["before"] == report["metrics"][0]["after"]


def test_a_row_that_may_be_no_repeat_is_refused(quality):
    assert "'Mittelwert' is not numbered" in quality(RUNS + "Mittelwert,0.71\n", RUNS, "", 2)
    table = "acc,f1\n0.7,0.5\n0.71,0.5\n0.72,0.5\n"
    assert "'CUDA OOM' is not a score" in quality(table + ",CUDA OOM\n", table, "", 2)


@pytest.mark.parametrize("start", ["error_detection_acc\n", "task,score\nerror_detection"])
def test_a_task_about_errors_is_no_loss(quality, start):
    def table(score):
        return start + (f",{score}\n" if "," in start else f"{score}\n") * 3

    quality(table(0.71), table(0.40), "--allow 1pp", 1)
