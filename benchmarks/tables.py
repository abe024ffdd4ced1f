"""Print results as Markdown."""


def print_table(title: str, header: list[str], rows: list[list[object]]) -> None:
    def text(cell: object) -> str:
        if isinstance(cell, float):
            return f"{cell:,.1f}" if cell < 100 else f"{cell:,.0f}"
        return "-" if cell is None else str(cell)

    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(text, row)) + " |", flush=True)
