// The scores of a model's generated replies, and its worst answers.
import { card, h, table } from "./dom.js";
import { number } from "./format.js";
import { t } from "./text.js";

function estimate(found) {
  return found && [number(found.mean), found.low != null && h("small", ` ${t("interval", number(found.low), number(found.high))}`)];
}

const text = (value) => h("div.answer.reply", value);

export function repliesCard({ rows, cut, base_cut, metrics, worst }) {
  const ifBase = (...cells) => (base_cut == null ? [] : cells);
  const score = ([name, metric]) => [name, estimate(metric), ...ifBase(estimate(metric.base), estimate(metric.gain))];
  const answer = ({ place, input, expected, answered, base_answered, scores }) => [
    [text(input), h("small", place)],
    text(expected),
    text(answered),
    ...ifBase(text(base_answered)),
    Object.entries(scores).map(([name, value]) => value != null && h("div", `${name} ${number(value)}`)),
  ];
  const head = [t("replies.input"), t("replies.expected"), t("try.tuned"), ...ifBase(t("try.base")), t("replies.scores")];
  return card(
    t("replies"),
    h("p.dim", t("replies.rows", rows), cut > 0 && ` ${t("replies.cut", cut)}`),
    table([t("replies.metric"), t("try.tuned"), ...ifBase(t("try.base"), t("replies.gain"))], Object.entries(metrics).map(score)),
    worst.length > 0 && [h("h3", t("replies.worst")), table(head, worst.map(answer))],
  );
}
