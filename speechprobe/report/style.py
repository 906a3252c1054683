"""How every figure looks, and how it is saved."""

import io
import textwrap
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import pairwise
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from speechprobe.errors import unknown
from speechprobe.report.depth import short_layer
from speechprobe.report.plots import COLOURS, Width

INCHES = {"one": 3.3, "two": 6.9}  # the column and text widths of two-column papers
# Markers and dashes tell lines apart too, for readers who cannot tell colours apart.
_MARKERS, _DASHES = "os^DvPX", ("-", "--", ":")
_LETTERS_PER_INCH = 18
_STYLE: Any = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.titlepad": 3,
    "xtick.labelsize": 6.5,
    "ytick.labelsize": 6.5,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "xtick.major.pad": 1.5,
    "ytick.major.pad": 1.5,
    "legend.fontsize": 6.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 2,
    "text.parse_math": False,  # a name with dollar signs is a name
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 200,
}
Arguments = ParamSpec("Arguments")


class PaperFigure(Figure):
    """Keeps its style when saved later, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(_STYLE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=140)
        return image.getvalue()


def styled(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @wraps(draw)
    def with_style(*arguments: Arguments.args, **options: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            return draw(*arguments, **options)

    return with_style


def panels(count: int, columns: int, width: Width, height: float, extra: float = 0.5) -> tuple[Figure, list[Axes]]:
    """A grid whose rows are ``height`` inches tall, with ``extra`` inches for a legend."""
    if width not in INCHES:
        raise unknown("width", width, INCHES)
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = PaperFigure((INCHES[width], rows * height + extra), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[number]) for number in range(count)]


def line_style(number: int) -> dict[str, Any]:
    turn = number % len(COLOURS)
    return {
        "color": COLOURS[turn],
        "marker": _MARKERS[turn],
        "linestyle": _DASHES[number // len(COLOURS) % len(_DASHES)],
    }


def legend_below(figure: Figure, handles: dict[str, Any], key: str = "") -> None:
    """``key`` is a line above the entries, which explains the axes' labels."""
    inches = figure.get_figwidth()
    labels = [wrapped(label, inches - 0.5) for label in handles]
    longest = max((len(line) for label in labels for line in label.splitlines()), default=1)
    columns = max(1, min(len(handles), int(inches / (0.45 + 0.052 * longest))))
    heading = wrapped(key, inches) or None
    figure.legend(handles.values(), labels, loc="outside lower center", ncols=columns, title=heading, title_fontsize=6)
    lines = -(-len(handles) // columns) + len((heading or "").splitlines())
    figure.set_figheight(figure.get_figheight() + 0.14 * lines)


def wrapped(text: str, inches: float, most_lines: int = 3) -> str:
    """Matplotlib's own wrapping would read a name with dollar signs as mathematics."""
    return textwrap.fill(text, max(8, int(inches * _LETTERS_PER_INCH)), max_lines=most_lines, placeholder="…")


def label_layers(axes: Axes, order: Sequence[str], inches: float) -> None:
    """As many layer names as fit in ``inches``, always with the last."""
    names = [short_layer(name) for name in order]
    widest = max(map(len, names))
    if widest > 4 and len(names) > 1:  # a long name has room beside short ones
        widest = max(5, *(-(-len(first + second) // 2) for first, second in pairwise(names)))
    upright = widest <= 4 or len(names) * 0.058 * (widest + 1) < inches
    step = max(1, -(-len(names) * (0.058 * (widest + 1) if upright else 0.11) // inches))
    shown = range(len(names) - 1, -1, -int(step))
    axes.set_xticks(shown, [names[position] for position in shown], rotation=0 if upright else 90)
    axes.set_xlim(-0.5, len(names) - 0.5)


def as_files(figure: Figure) -> dict[str, bytes]:
    """By suffix."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png")
    figure.set_layout_engine("none")  # the layout is found once, and serves both files
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
