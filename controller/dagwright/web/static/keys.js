// Moves through the grid and a strip of runs by arrow keys.
document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  const cell = event.target.closest(".grid td, .grid th");
  if (cell && (step || ["Home", "End"].includes(event.key))) {
    const rows = cell.closest("table").rows;
    let [row, column, next] = [cell.parentNode.rowIndex, cell.cellIndex];
    if (!step) column = event.key === "Home" ? 0 : rows[row].cells.length;
    const [down, right] = step ?? [0, column ? -1 : 1];
    do next = rows[(row += down)]?.cells[(column += right)];
    while (next && !next.querySelector("a"));
    next?.querySelector("a").focus();
    // Focus alone would leave it under the names.
    if (next) document.activeElement.scrollIntoView({ block: "nearest", inline: "nearest" });
    event.preventDefault();
  } else if (step && event.target.matches(".strip a")) {
    event.target[step[1] < 0 ? "previousElementSibling" : "nextElementSibling"]?.focus();
  }
});
