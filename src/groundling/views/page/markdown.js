// Markdown as elements, by places in its text, so that scores and marks can be laid over it.
// HTML stays text, a link shows its address and can't be followed, and no image is loaded.

const FENCE = /^ {0,8}(```+|~~~+)/;
const HEADING = /^ {0,3}#{1,6} +/;
const ITEM = /^([ \t]*)([-*+]|\d{1,2}[.)]) +/;
const QUOTE = /^ {0,3}> /;
const RULE = /^ {0,3}(?:-{3,}|\*{3,}|_{3,})\s*$/;
const isTableRule = (line = "") => /^[ :|-]+$/.test(line.trim()) && line.includes("-") && line.includes("|");
const INLINE = new RegExp(
  [
    /`(?<code>[^`\n]{1,500})`/,
    /(?<![\w*])\*\*(?<strong>[^\s*].{0,500}?)(?<!\s)\*\*(?!\*)/,
    /(?<![\w*])\*(?<em>[^\s*][^*\n]{0,300})(?<!\s)\*(?![\w*])/,
    /~~(?<s>[^~\n]{1,300})~~/,
    /!?\[(?<link>[^\]\n]{1,300})\](?<address>\([^()\s]{1,500}\))/,
  ].map((each) => each.source).join("|"),
  "dg",
);

/** The stretches of a line that are shown, each with the tags around it. */
function runsOf(source, start, end, tags = []) {
  const [runs, offset] = [[], start];
  for (const match of source.slice(start, end).matchAll(INLINE)) {
    runs.push({ start, end: offset + match.index, tags });
    for (const [kind, place] of Object.entries(match.indices.groups).filter(([, place]) => place)) {
      const [from, to] = place.map((at) => offset + at);
      const own = kind === "link" ? tags : [...tags, kind === "address" ? "small" : kind];
      runs.push(...(["code", "address"].includes(kind) ? [{ start: from, end: to, tags: own }] : runsOf(source, from, to, own)));
    }
    start = offset + match.index + match[0].length;
  }
  return [...runs, { start, end, tags }].filter((run) => run.start < run.end);
}

/** The parts of the runs that lie between two places. `inside(start, end)` gives each one's nodes. */
function drawRuns(runs, start, end, inside) {
  return runs.filter((run) => run.start < end && start < run.end).flatMap((run) => {
    const nodes = inside(Math.max(start, run.start), Math.min(end, run.end));
    return run.tags.reduceRight((children, tag) => [make(tag, "", ...children)], nodes);
  });
}

function cellsOf({ text, start }) {
  const cells = [...text.matchAll(/(?:\\\||[^|])*\|?/g)].filter(([cell]) => cell.trim());
  return cells.slice(text.trimStart().startsWith("|") ? 1 : 0).map(({ 0: cell, index }) => {
    const shown = cell.replace(/(?<!\\)\|$/, "");
    return [start + index + shown.length - shown.trimStart().length, start + index + shown.trimEnd().length];
  });
}

/** `fill(runs)` gives the nodes of a paragraph, an item or a cell. Places count code points. */
function markdown(text, fill, isVerbatim = /^\s*(?:\{\s*"|\[\s*[{"])/.test(text)) {
  const source = text.replace(/[\u{10000}-\u{10ffff}]/gu, "\ufffd");
  const lines = [...source.matchAll(/^.*$/gm)]
    .filter(({ index }) => source.slice(index - 1, index + 1) !== "\r\n")
    .map(({ 0: text, index }) => ({ text, start: index, end: index + text.length }));
  const leaf = (tag, start, end) => make(tag, "", ...fill(runsOf(source, start, end)));
  const verbatim = (tag, start, end) => make(tag, "", ...fill(start < end ? [{ start, end, tags: [] }] : []));
  if (isVerbatim) return [verbatim("p", 0, source.length)];
  const opensTable = (at) => lines[at].text.includes("|") && isTableRule(lines[at + 1]?.text);
  const opensBlock = (at) => !lines[at].text.trim() || [FENCE, HEADING, ITEM, QUOTE, RULE].some((kind) => kind.test(lines[at].text)) || opensTable(at);
  const blocks = [];
  let lists = []; // the open ones, outermost first

  for (let at = 0, next; at < lines.length; at = next) {
    const { text: line, start, end } = lines[at];
    const until = (isOver) => { while (next < lines.length && !isOver(next)) next++; };
    const [fence, marker] = [line.match(FENCE), line.match(HEADING) ?? line.match(ITEM) ?? line.match(QUOTE)];
    next = at + 1;
    if (!line.trim()) continue;
    if (!ITEM.test(line)) lists = [];
    if (fence) {
      until((each) => lines[each].text.trim().startsWith(fence[1]));
      blocks.push(verbatim("pre", lines[at + 1]?.start ?? end, lines[next++ - 1].end));
    } else if (opensTable(at)) {
      until((each) => !lines[each].text.includes("|"));
      const row = (each, tag) => make("tr", "", ...cellsOf(each).map((cell) => leaf(tag, ...cell)));
      const body = make("tbody");
      for (const each of lines.slice(at + 2, next)) body.append(row(each, "td"));
      blocks.push(make("div", "wide", make("table", "", make("thead", "", row(lines[at], "th")), body)));
    } else if (RULE.test(line)) {
      blocks.push(make("hr"));
    } else if (HEADING.test(line)) {
      blocks.push(leaf("h4", start + marker[0].length, end));
    } else {
      until(opensBlock);
      const block = leaf(ITEM.test(line) ? "li" : marker ? "blockquote" : "p", start + (marker?.[0].length ?? 0), lines[next - 1].end);
      if (!ITEM.test(line)) {
        blocks.push(block);
        continue;
      }
      const [indent, number] = [marker[1].length, parseInt(marker[2])];
      const tag = isNaN(number) ? "ul" : "ol";
      lists = lists.filter((each) => each.indent < indent || (each.indent === indent && each.tag === tag));
      if (lists.at(-1)?.indent !== indent) {
        const [element, parent] = [make(tag), lists.at(-1)?.element.lastChild];
        parent ? parent.append(element) : blocks.push(element);
        lists.push({ indent, tag, element });
      }
      lists.at(-1).element.append(Object.assign(block, tag === "ol" && { value: number }));
    }
  }
  return blocks;
}

/** A text, with these spans marked. */
function formatted(classes, text, spans = [], deciding = null) {
  const [letters, element] = [[...text], make("div", `${classes} prose`)];
  const inside = (start, end) => {
    const nodes = [];
    for (const span of spans.filter((each) => each.start < end && start < each.end).toSorted((a, b) => a.start - b.start)) {
      const [from, to] = [Math.max(span.start, start), Math.min(span.end, end)];
      if (from >= to) continue;
      nodes.push(letters.slice(start, from).join(""), make("mark", span === deciding ? "deciding" : "", letters.slice(from, to).join("")));
      start = to;
    }
    return [...nodes, letters.slice(start, end).join("")];
  };
  for (const block of markdown(text, (runs) => drawRuns(runs, 0, Infinity, inside))) element.append(block);
  return element;
}
