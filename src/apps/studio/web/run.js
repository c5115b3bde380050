// One run: its progress, its curves and its messages.
import { fileAddress, get, post } from "./api.js";
import { chart, curve } from "./chart.js";
import { action, badge, command, failure, figures, fill, h, loading, watch } from "./dom.js";
import { duration, number, percent } from "./format.js";
import { exportCard, tryCard } from "./model.js";
import { repliesCard } from "./replies.js";
import { t } from "./text.js";

const STEPS_AVERAGED = 10;

function secondsLeft({ metrics, latest, total_steps }) {
  const recent = metrics.filter((line) => line.step_seconds).slice(-STEPS_AVERAGED);
  return (recent.reduce((sum, line) => sum + line.step_seconds, 0) / recent.length) * (total_steps - latest.step);
}

function verdict({ metric, score, baseline, beats_baseline, rows }) {
  const text = t(beats_baseline ? "verdict.good" : "verdict.bad", t(metric), number(score[metric]), number(baseline[metric]), rows);
  return h(beats_baseline ? "p.note.good" : "p.note", text);
}

function progress(run) {
  const { latest, state, total_steps, result_step } = run;
  const isTraining = state === "running" && run.kind === "train";
  const lastMessage = run.log.trim().split("\n").pop();
  return [
    run.error && failure(run.error),
    run.test && verdict(run.test),
    state === "running" && !(isTraining && latest.step) && loading(lastMessage || t("starting")),
    total_steps > 0 &&
      figures([
        [t(result_step && result_step < total_steps ? "kept_step" : "step"), `${latest.step ?? 0} / ${total_steps}`],
        [t("training_loss"), number(latest.loss)],
        [t("validation_loss"), number(latest.eval_loss)],
        [t("accuracy"), percent(latest.eval_accuracy ?? latest["eval_rewards/accuracies"])],
        [t("f1"), number(latest.eval_f1)],
        isTraining && latest.step && [t("time_left"), duration(secondsLeft(run))],
      ]),
    state !== "finished" && run.kind === "train" && total_steps > 0 && h("progress", { max: total_steps, value: latest.step ?? 0, "aria-label": t("steps") }),
  ];
}

function curves({ metrics, recipe, total_steps }) {
  const plot = (title, ...keys) => chart(t(title), keys.map(([name, key]) => curve(t(name), metrics, key)), total_steps);
  // The recipe has an address whole, and the log has it without a password or a query.
  const isScorer = (name) => (recipe.metrics ?? "").split(",").includes(name) || name.includes("://") || name === "reward";
  const names = [...new Set(metrics.flatMap(Object.keys))].filter((key) => key.startsWith("eval_")).map((key) => key.slice("eval_".length));
  return [
    plot("loss", ["training", "loss"], ["validation", "eval_loss"]),
    plot("validation", ["accuracy", "eval_accuracy"], ["f1", "eval_f1"]) ?? plot("key.learning_rate", ["training", "learning_rate"]),
    chart(t("replies"), names.filter(isScorer).map((name) => curve(name, metrics, `eval_${name}`)), total_steps),
  ];
}

export function runScreen(page, query) {
  const path = query.get("run");
  const [state, controls] = [h("span", { role: "status" }), h("div.row.push")];
  const [trouble, summary, line, model, plots] = [h("div.stack"), h("div.stack"), h("div.stack"), h("div.stack"), h("div.columns")];
  const [log, replies] = [h("pre"), h("div.stack")];
  const messages = h("details.card", h("summary", t("messages")), log);
  const overview = h("section.card", { hidden: true }, summary, line);
  const body = h("div.stack", trouble, overview, plots, replies, model, messages);
  fill(page, h("div.row", h("h1", path), state, controls), body);

  const ask = (route) => () => post(route, { run: path }).then(() => fill(trouble), (error) => fill(trouble, failure(error)));
  const stop = async () => {
    await ask("stop")();
    if (trouble.hasChildNodes()) return;
    fill(controls, loading(t("stopping")));  // A second request would end it without saving.
  };
  const button = (...parts) => Object.assign(action(...parts), { id: "control" });
  const controlsFor = (run) => [
    run.has_report && h("a.button", { href: fileAddress(`${path}/report.html`), target: "_blank" }, t("report")),
    run.state === "running" && button("button", t("stop"), stop),
    ["stopped", "failed"].includes(run.state) && button("button.primary", t("resume"), ask("resume")),
  ];

  let shown = {};
  watch(body, () => get("run", { run: path }), (run) => {
    overview.hidden = false;
    messages.hidden = !run.log;
    fill(summary, progress(run));
    fill(plots, curves(run));
    fill(log, run.log);
    fill(replies, run.state === "finished" && run.replies && repliesCard(run.replies));
    if (run.state !== shown.state) {
      fill(state, badge(run.state));
      fill(controls, controlsFor(run));
      fill(line, command(run.command));
      fill(model, run.state === "finished" && run.input && [tryCard(run), exportCard(run)]);
    }
    shown = run;
  });
}
