"""The images of a report."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from etude.data.problems import counted
from etude.families.elevation.scoring import Scored
from etude.storage.media import Picture

_ROWS, _COLUMNS, _SIDE, _CAPTION = 2, 6, 160, 52
_MOST_OF_ONE_OBJECT = 2
_INK = (40, 40, 40)


def predicted_against_true(scored: Scored, intervals: Tensor) -> Picture:
    # Imported here, so that training starts without waiting for it.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    true, predicted = scored.labels.cpu().numpy(), scored.answer.degrees.cpu().numpy()
    widths = intervals.diff(dim=1)[:, 0].cpu().numpy()
    ends = (min(true.min(), predicted.min()) - 3, max(true.max(), predicted.max()) + 3)
    figure = Figure(figsize=(6.4, 5.2), dpi=110)
    axes = figure.add_axes((0.12, 0.11, 0.7, 0.86), xlim=ends, ylim=ends)
    axes.set(xlabel="True elevation (°)", ylabel="Predicted elevation (°)")
    axes.plot(ends, ends, color="grey", linewidth=1, zorder=0)
    dots = axes.scatter(true, predicted, c=widths, s=12, vmin=0, cmap="viridis", linewidths=0)
    figure.colorbar(dots, figure.add_axes((0.85, 0.11, 0.03, 0.86)), label="Width of interval (°)")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    caption = f"{counted(len(true), 'view')}. Those far from the line should have wide intervals."
    return Picture(np.array(canvas.buffer_rgba())[..., :3], caption)


def worst_cases(scored: Scored, intervals: Tensor) -> Picture:
    names, owners = scored.objects()
    most = max(_MOST_OF_ONE_OBJECT, -(-_ROWS * _COLUMNS // len(names)))
    shown: list[int] = []
    for row in scored.errors.argsort(descending=True, stable=True).tolist():
        if (owners[shown] == owners[row]).sum() < most:
            shown.append(row)
        if len(shown) == _ROWS * _COLUMNS:
            break

    rows = -(-len(shown) // _COLUMNS)
    sheet = Image.new("RGB", (_COLUMNS * (_SIDE + 8), rows * (_SIDE + _CAPTION + 8)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for position, row in enumerate(shown):
        left = position % _COLUMNS * (_SIDE + 8) + 4
        top = position // _COLUMNS * (_SIDE + _CAPTION + 8)
        views, index = scored.views.find(scored.indices[row])
        sheet.paste(Image.fromarray(views.image(index, _SIDE)), (left, top))
        name = names[owners[row]][-22:].encode("ascii", "replace").decode().replace("\n", " ")
        low, high = intervals[row].tolist()
        text = (
            f"{name}\ntrue {scored.labels[row]:.0f}°, said {scored.answer.degrees[row]:.0f}°\n"
            f"90%: {low:.0f}° to {high:.0f}°"
        )
        pen.multiline_text((left, top + _SIDE + 2), text, _INK, font)
    return Picture(np.asarray(sheet), f"The largest errors, at most {most} of each object.")
