// The documents of the live page. The server's reader takes the text out of a file.

const files = new Set(); // each has a `name`, its `reading`, and then its `text` unless that failed

function inBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",").at(-1).replace(/^data:$/, ""));
    reader.onerror = () => reject(new Error("It can't be opened."));
    reader.readAsDataURL(file);
  });
}

async function textOf(file, signal) {
  const most = (await connect(signal)).limits.body_bytes * 0.74; // Base64 takes a third more
  if (file.size > most) throw new Error(`This server takes files of up to ${counted(Math.floor(most / 1000), "kilobyte")}.`);
  return (await (await call("v1/documents", { name: file.name, content: await inBase64(file) }, signal)).json()).text;
}

/** `file` is a dropped one, or a name with the text that was read before a reload. */
function addFile(file) {
  const [entry, reading, state] = [{ name: file.name }, new AbortController(), make("span")];
  const remove = button("Remove", () => {
    reading.abort();
    files.delete(entry);
    item.remove();
    byId("file").focus();
  });
  remove.ariaLabel = `Remove ${file.name}`;
  const item = make("li", "", make("span", "", make("bdi", "", file.name), " ", state), remove);
  const tell = (className, text) => Object.assign(state, { className, textContent: printable(text) });
  const done = (text) => {
    tell("quiet", counted([...(entry.text = text)].length, "character"));
    item.className = "used";
  };
  entry.read = () => {
    tell("quiet", "reading…");
    entry.hasFailed = false;
    entry.reading = textOf(file, reading.signal).then(done, (error) => {
      entry.hasFailed = true;
      tell("problem", `Not used. ${error.message}`);
      item.scrollIntoView({ block: "nearest" });
    });
  };
  file instanceof File ? entry.read() : done(file.text);
  files.add(entry);
  byId("files").append(item);
}

function retryFiles() {
  for (const entry of files) if (entry.hasFailed) entry.read();
}

/** Those that could be read, once all have been, and then the pasted one. */
async function currentDocuments(signal) {
  const cancelled = new Promise((resolve) => signal.addEventListener("abort", resolve));
  await Promise.race([cancelled, Promise.all([...files].map((each) => each.reading))]);
  const all = [...files, { name: "the pasted document", text: byId("document").value }];
  return all.filter((each) => each.text?.trim()).map(({ name, text }) => ({ name, text }));
}

byId("file").onchange = ({ target }) => {
  [...target.files].forEach(addFile);
  target.value = "";
};
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("over", name === "dragover");
    if (name === "drop") [...event.dataTransfer.files].forEach(addFile);
  });
}
