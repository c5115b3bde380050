// A finished run's model: trying it beside its base, and exporting it.
import { fileAddress, post, upload } from "./api.js";
import { action, bars, card, command, field, fill, h, select, show, table } from "./dom.js";
import { bytes, lastPart, percent } from "./format.js";
import { t } from "./text.js";

function answerOf(result) {
  if (result.labels) return bars(result.labels.map(({ label, score }) => [label, score, percent(score)]));
  if (result.entities?.length) {
    return result.entities.map(({ text, label, score }) => h("p", h("mark", text), ` ${label} `, h("small", percent(score))));
  }
  if (result.entities) return h("p.dim", t("no_entities"));
  if (result.has_head === false) return h("p.dim", t("no_head"));
  return h("p.answer", result.text || h("span.dim", t("no_reply")), result.finish_reason === "length" && "…");
}

export function tryCard(run) {
  const takesImage = run.input === "image";
  const input = takesImage ? h("input", { type: "file", accept: ".jpg,.jpeg,.png,.webp" }) : h("textarea", { rows: 2 });
  const sides = { base: h("div.stack", h("p.dim", t("try.empty"))), tuned: h("div.stack", h("p.dim", t("try.empty"))) };
  const picture = h("div.stack");

  const given = async () => {
    if (!takesImage) return input.value;
    const path = await upload([...input.files].map((file) => ({ name: file.name, file })));
    fill(picture, h("img.thumbnail", { src: fileAddress(path), alt: "" }));
    return path;
  };
  // One after the other, as each wants the whole machine.
  const answerBoth = async () => {
    if (!input.value.trim()) return input.focus();
    let turn = given();
    const question = turn;
    const answer = (model) => async () => {
      turn = turn.catch(() => {}).then(async () => post("try", { run: run.path, model, input: await question }));
      const result = await turn;
      return [h("div.stack.answer", answerOf(result)), command(result.command)];
    };
    await Promise.all(["tuned", "base"].map((model) => show(sides[model], t("answering"), answer(model))));
  };
  const button = action("button.primary", t("try.ask"), answerBoth);
  input.addEventListener("keydown", (event) => {
    if (takesImage || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    button.click();
  });

  const side = (model, name) => h("div.stack.side", { id: model }, h("h3", `${t(`try.${model}`)} · ${lastPart(name)}`), sides[model]);
  return card(
    t("try"),
    h("div.row.fields", field(t(`try.${run.input}`), input, true), picture, button),
    h("div.columns", side("base", run.model), side("tuned", run.path)),
  );
}

export function exportCard(run) {
  const formats = run.input === "prompt" ? ["safetensors", "gguf:q8_0", "gguf:q4_k_m", "onnx"] : ["safetensors", "onnx"];
  const choice = select(formats.map((format) => [format, t(`format.${format}`)]));
  const outcome = h("div.stack", { id: "exported" });
  const write = async () => {
    const [format, quant_type] = choice.value.split(":");
    const result = await post("export", { run: run.path, format, quant_type });
    const row = (file) => [h("a", { href: fileAddress(file.path), download: true }, lastPart(file.path)), bytes(file.bytes)];
    return [h("p.note.good", t("exported", result.path)), table([t("file"), t("size")], result.files.map(row)), command(result.command)];
  };
  const button = action("button", t("export"), () => show(outcome, t("exporting"), write));
  return card(t("export"), h("div.row.fields", field(t("format"), choice), button), outcome);
}
