const CONTEXT = 60;
const box = document.getElementById("search");
const count = document.getElementById("count");
const total = count.textContent;
const items = [...document.querySelectorAll("#conversations li")].map((element) => ({
  element,
  heading: element.textContent,
  words: element.dataset.words,
  found: element.querySelector(".found"),
}));

function excerpt(words, match) {
  const mark = document.createElement("mark");
  mark.textContent = match[0];
  const start = Math.max(0, match.index - CONTEXT);
  const end = match.index + match[0].length;
  const after = words.slice(end, end + CONTEXT) + (end + CONTEXT < words.length ? "…" : "");
  return [(start ? "…" : "") + words.slice(start, match.index), mark, after];
}

box.addEventListener("input", () => {
  const text = box.value.trim();
  const pattern = new RegExp(text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"), "iu");
  let shown = 0;
  for (const { element, heading, words, found } of items) {
    const match = text && pattern.exec(words);
    element.hidden = !match && !pattern.test(heading);
    found.replaceChildren(...(match ? excerpt(words, match) : []));
    shown += !element.hidden;
  }
  count.textContent = text ? `${shown} of ${total}` : total;
});
