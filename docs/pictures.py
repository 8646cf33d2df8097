"""The diagrams of the README and the notebooks: ``python docs/pictures.py``. None shows data."""

from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from interp.plots.style import COLOURS

FOLDER = Path(__file__).parents[1] / "notebooks" / "pictures"
BLUE, ORANGE, GREEN, PINK = COLOURS[:4]
TEXT = ["cat", "Alice", "dog", "Bob", "fox", "Carl"]


def box(axes: Axes, x: float, y: float, width: float, words: str = "", colour: str = "") -> None:
    look = {"edgecolor": colour or "0.7", "facecolor": f"{colour}30" if colour else "white"}
    axes.add_patch(FancyBboxPatch((x + 0.1, y - 0.22), width - 0.2, 0.44, "round,pad=0.05", **look))
    axes.text(x + width / 2, y, words, ha="center", va="center", fontsize=9)


def tokens(axes: Axes, y: float, words: Sequence[str], key: int | Sequence[int] = ()) -> None:
    """The token at ``key`` is green, and the one after it pink."""
    keys = [key] if isinstance(key, int) else key
    for x, word in enumerate(words):
        box(axes, x, y, 1, word, GREEN if x in keys else PINK if x - 1 in keys else "")


def shifted(by: int, length: int = 12) -> list[str]:
    return [*"." * by, *TEXT, *"." * length][:length]


def windows(axes: Axes, y: float, starts: Sequence[int], size: int, words: str = "window") -> None:
    for start in starts:
        box(axes, start, y, size, words, BLUE)


def gate(axes: Axes, y: float, slot: int, colour: str, size: int = 4, start: int = 0) -> None:
    for i in range(size):
        axes.bar(start + i + 0.5, 0.5 if i == slot else 0.04, 0.5, y - 0.25, color=colour)


def say(axes: Axes, x: float, y: float, words: str, colour: str = "black") -> None:
    side = "right" if x < 0 else "left"
    axes.text(x, y, words, ha=side, va="center", fontsize=9.5, color=colour)


def arrow(
    axes: Axes, start: tuple[float, float], end: tuple[float, float], bend: float = 0
) -> None:
    look = {"arrowstyle": "-|>", "color": "0.25", "connectionstyle": f"arc3,rad={bend}"}
    axes.annotate("", end, start, arrowprops=look, annotation_clip=False)


def phase(axes: Axes) -> None:
    windows(axes, 0.8, [0, 4, 8], 4, "4 tokens, stored as one")
    for x in (4, 8):
        axes.plot([x, x], [0.4, -2.5], color=BLUE, linewidth=1, linestyle=":")
    for row in range(4):
        tokens(axes, -0.7 * row, shifted(row + 2), row + 4)
        say(axes, -0.2, -0.7 * row, f"dog is at phase {row}")
    say(axes, 12.2, -0.7, "dog and Bob are\nstored together")
    say(axes, 12.2, -2.1, "they are split:\nthe boundary", ORANGE)


def stride(axes: Axes) -> None:
    windows(axes, 2.4, [0, 4, 8], 4)
    windows(axes, 1.4, [0], 8)
    windows(axes, 0.8, [4], 8)
    tokens(axes, 0, shifted(5), 7)
    say(axes, -0.2, 2.4, "window 4, stride 4")
    say(axes, -0.2, 1.1, "window 8, stride 4")
    say(axes, 12.2, 1.7, "both patterns repeat\nevery 4 tokens")


def gates(axes: Axes) -> None:
    windows(axes, 2.3, [0], 4, "head A's window")
    windows(axes, 2.3, [6], 4, "head B's window")
    for start, slot in ((0, 0), (6, 2)):
        gate(axes, 1.5, slot, GREEN, start=start)
        gate(axes, 0.8, slot + 1, PINK, start=start)
        for i, word in enumerate(TEXT[:4]):
            box(axes, start + i, 0, 1, word, {slot: GREEN, slot + 1: PINK}.get(i, ""))
        say(axes, start + 0.1, -0.7, f"stores {TEXT[slot]} → {TEXT[slot + 1]}: phase {slot}")
    say(axes, -0.2, 1.5, "key gate")
    say(axes, -0.2, 0.8, "value gate")


def shifts(axes: Axes) -> None:
    rows = (("as trained", 0, 0), ("gates moved by 1", 0, 1), ("windows moved by 1", 1, 0))
    for row, (name, start, slot) in enumerate(rows):
        y = -1.4 * row
        windows(axes, y, [start, start + 4], 4, "")
        for at in (start, start + 4):
            gate(axes, y + 0.6, slot, GREEN, start=at)
        say(axes, -0.2, y + 0.3, name)
        say(axes, 9.3, y + 0.3, f"serves phase {start + slot}; boundary at {(start + 3) % 4}")
    for x in range(9):
        axes.text(x + 0.5, -3.5, str(x % 4), ha="center", fontsize=9)
    say(axes, -0.2, -3.42, "phase")


def stages(axes: Axes) -> None:
    tokens(axes, 0, [*shifted(2, 12), ".", "dog"], 4)
    for start in (0, 4, 8):
        box(axes, start + 1, 1.2, 2, "entry", BLUE if start == 4 else "")
        arrow(axes, (start + 2, 0.35), (start + 2, 0.9))
    box(axes, 7.5, 2.3, 2, "kept?", BLUE)
    box(axes, 12.5, 2.3, 2, "Bob", PINK)
    arrow(axes, (6, 1.5), (7.5, 2.3), -0.3)
    arrow(axes, (9.5, 2.3), (12.5, 2.3))
    arrow(axes, (13.5, 0.35), (13.5, 2))
    say(axes, 6.2, 0.62, "1. gates write")
    say(axes, 3, 2.3, "2. an indexer selects")
    say(axes, 9.7, 2.65, "3. heads read")


def coverage(axes: Axes) -> None:
    for start, slots, words in ((0, (0, 1, 2), "best"), (6, (0, 2, 2), "no head has phase 1")):
        windows(axes, 0.8, [start], 4, words)
        for head, slot in enumerate(slots):
            gate(axes, -0.7 * head, slot, GREEN, start=start)
    for head in range(3):
        say(axes, -0.2, -0.7 * head, f"head {head}'s key gate")


def grids(axes: Axes) -> None:
    windows(axes, 1.5, [2, 6], 4)
    windows(axes, 0.8, [0, 4, 8], 4)
    tokens(axes, 0, shifted(5), 7)
    say(axes, -0.2, 1.5, "an extra grid")
    say(axes, -0.2, 0.8, "the model's own")
    say(axes, 12.2, 1.5, "holds dog and Bob")
    say(axes, 12.2, 0.8, "splits them", ORANGE)


def patching(axes: Axes) -> None:
    for y, name, value in ((1.5, "its twin", "Carl"), (0, "the prompt", "Bob")):
        other = "Bob" if y else "Carl"
        tokens(axes, y, ["dog", value, "fox", other, ".", "dog"], 0)
        arrow(axes, (6.1, y), (7, y))
        box(axes, 7, y, 2, "one head", BLUE)
        arrow(axes, (9.1, y), (10, y))
        say(axes, -0.2, y, name)
        say(axes, 10.2, y, "Carl" if y else "Bob, or now Carl?")
    arrow(axes, (8, 1.2), (8, 0.3))
    say(axes, 8.2, 0.75, "copy its output")


def copies(axes: Axes) -> None:
    words = ["def", "read", "_rows", "(", "path", "):", "…", "…", "x", "=", "read", "?"]
    tokens(axes, 0, words, [1, 10])
    windows(axes, -0.8, [0, 4, 8], 4)
    arrow(axes, (2.5, 0.3), (11.5, 0.3), -0.18)
    axes.text(7, 1.35, "what followed this token before?", ha="center", fontsize=9.5)
    axes.update_datalim([(7, 1.4)])


def eviction(axes: Axes) -> None:
    for y, start, words in ((2, 4, "inside: recalled"), (0, 6, "straddling: its end is lost")):
        tokens(axes, y, [*"." * start, *"code 4 7 1".split(), *"." * (8 - start), "code", "?"])
        for x in range(start, start + 4):
            box(axes, x, y, 1, "", PINK if x > start else GREEN)
        for x in (0, 4, 8):
            box(axes, x, y + 0.7, 4, *(("kept", BLUE) if x == 4 else ("dropped", "")))
        say(axes, 14.2, y, words, "black" if y else ORANGE)


def save(draw: Callable[[Axes], None]) -> None:
    figure = Figure(dpi=130)
    axes = figure.add_axes((0, 0, 1, 1))
    draw(axes)
    axes.autoscale()
    axes.axis("off")
    figure.set_size_inches(0.52 * axes.viewLim.size)
    figure.savefig(FOLDER / f"{draw.__name__}.png", bbox_inches="tight", pad_inches=0.05)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    pictures = phase, stride, gates, shifts, stages, coverage, grids, patching, copies, eviction
    for picture in pictures:
        save(picture)
