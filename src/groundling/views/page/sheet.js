// The sheet of labels: saved for calibrate and tune, and loaded to merge with another reviewer's.

const COLUMNS = ["id", "log_id", "model", "prompt", "context", "answer", "label", "spans", "key"];
const FORMULA = /^(?=\s*[=+\-@])/;

/** Text that opens like a formula gets a mark, as in every sheet of ours. */
function saveSheet(labels, sample) {
  const cell = (text) => `"${`${text ?? ""}`.replace(FORMULA, "'").replaceAll('"', '""')}"`;
  const lines = [...new Set([...sample, ...labels.labelled.map(({ row }) => row)])].map((row) => {
    const { ticket, messages, documents, result, key } = row;
    const isPlain = messages.length === 1 && messages[0].role === "user";
    const texts = [...documents.values()].filter((each) => each.isNamed).map((each) => each.text);
    const [prompt, context] = [isPlain ? messages[0].content : JSON.stringify(messages), texts.length > 1 ? JSON.stringify(texts) : texts.join()];
    const { label, spans } = labels.verdict(row);
    return [ticket, result.id, row.columns.get("model"), prompt, context, result.text, label, spans.length ? JSON.stringify(spans) : "", `k${key}`];
  });
  const text = [COLUMNS, ...lines].map((line) => `${line.map(cell)}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
  Object.assign(make("a"), { href, download: "labels.csv" }).click();
}

/** A spreadsheet may save it with semicolons or tabs. */
function readSheet(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const lines = [[]];
  for (const [, quoted, plain, end] of text.matchAll(new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|([^${separator}\r\n]*))(${separator}|\r\n|\r|\n|$)`, "g"))) {
    lines.at(-1).push((quoted?.replaceAll('""', '"') ?? plain).replace(/^'(?=\s*[=+\-@])/, ""));
    if (end !== separator) lines.push([]);
  }
  const names = lines[0].map((name) => name.trim().toLowerCase());
  if (!names.includes("label")) throw new Error("It has no column `label`, so it is no sheet of labels.");
  return lines.slice(1).map((cells) => Object.fromEntries(cells.map((cell, at) => [names[at], cell])));
}

/** The places of a sheet's spans: JSON, or quotations on separate lines. */
function spansIn(cell, answer) {
  if (/^\s*\[\s*\{/.test(cell)) return JSON.parse(cell);
  return cell.split("\n").map((line) => line.trim()).filter((quote) => quote && answer.includes(quote)).map((quote) => {
    const start = [...answer.slice(0, answer.indexOf(quote))].length;
    return { start, end: start + [...quote].length };
  });
}

/** A label that this browser has already is kept. Returns what happened, in words. */
function loadSheet(labels, text) {
  const words = (answer) => answer.match(/[\p{L}\p{N}]+/gu)?.join(" ");
  const known = Map.groupBy(labels.rows.flatMap((row) => [`k${row.key}`, row.ticket, `${row.result.id}`].map((name) => [name, row])), ([name]) => name);
  const counts = { loaded: 0, kept: 0, unknown: 0 };
  for (const cells of readSheet(text).filter((each) => each.label?.trim())) {
    const label = { 0: "right", 1: "wrong" }[cells.label.trim()] ?? cells.label.trim().toLowerCase();
    const named = (cells.key ? [cells.key] : [cells.id, cells.log_id]).flatMap((name) => known.get(name) ?? []);
    const row = named.map(([, each]) => each).find((each) => !cells.answer || words(cells.answer) === words(each.result.text));
    if (!row || !LABELS.includes(label)) {
      counts.unknown++;
      continue;
    }
    const spans = spansIn(cells.spans ?? "", row.result.text);
    const marks = spans.length ? row.result.sentences.map((sentence) => {
      const over = spans.filter(({ start, end }) => start < sentence.end && sentence.start < end);
      return [sentence, over.some((span) => !span.label) ? "wrong" : over.length ? "" : "right"];
    }) : [];
    const wanted = [...(spans.length && label === "unverifiable" ? [] : [[null, label]]), ...marks].filter(([, each]) => each);
    const own = labels.verdict(row).label;
    const differs = wanted.some(([sentence, each]) => ![each, ""].includes(labels.of(row, sentence)))
      || (own === "right" && label === "wrong") || (own === "wrong" && label === "right");
    if (!differs) wanted.forEach(([sentence, each]) => labels.set(row, sentence, each));
    counts[differs ? "kept" : "loaded"]++;
  }
  labels.show();
  const notes = [counts.kept && `${counts.kept} differed from yours, which were kept.`, counts.unknown && `${counts.unknown} fit no answer here, or had no known label.`];
  return [`Loaded ${counted(counts.loaded, "label")}.`, ...notes].filter(Boolean).join(" ");
}
